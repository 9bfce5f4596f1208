"""The `airflow.*` names for partitioned assets."""

from asyncflow.compat.tables import merged, under_airflow
from asyncflow.compat.tables import names_from as _from

_MAPPERS = {
    "allowed_key": _from("graph.mappers", "AllowedKeyMapper"),
    "base": _from("graph.mappers", "PartitionMapper RollupMapper"),
    "chain": _from("graph.mappers", "ChainMapper"),
    "fixed_key": _from("graph.mappers", "FixedKeyMapper"),
    "identity": _from("graph.mappers", "IdentityMapper"),
    "product": _from("graph.mappers", "ProductMapper"),
    "temporal": _from(
        "graph.mappers",
        """FanOutMapper StartOfHourMapper StartOfDayMapper StartOfWeekMapper StartOfMonthMapper
        StartOfQuarterMapper StartOfYearMapper""",
    ),
    "wait_policy": _from("graph.windows", "MinimumCount WaitForAll"),
    "window": _from(
        "graph.windows",
        "Window HourWindow DayWindow WeekWindow MonthWindow QuarterWindow YearWindow SegmentWindow",
    ),
}
_TIMETABLES = {
    "sdk sdk.definitions.timetables.assets timetables.simple": _from(
        "graph.partitions", "PartitionedAssetTimetable PartitionedAtRuntime"
    ),
    "sdk sdk.definitions.timetables.trigger timetables.trigger": _from(
        "graph.partitions", "CronPartitionTimetable"
    ),
}
_HOMES = "sdk partition_mappers partition_mappers.{0} sdk.definitions.partition_mappers.{0}"
MODULES = merged(
    under_airflow(_TIMETABLES),
    under_airflow({_HOMES.format(module): names for module, names in _MAPPERS.items()}),
)

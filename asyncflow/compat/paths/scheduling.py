"""Timetables, assets and partitions."""

TABLE = {
    "asyncflow.compat.standins.assets": {
        "AssetOrTimeSchedule": "sdk sdk.definitions.timetables.assets timetables.assets",
        "Dataset": ". datasets sdk.definitions.asset",
        "DatasetOrTimeSchedule": "timetables.datasets",
        "Metadata": "datasets.metadata",
        "asset": "sdk sdk.definitions.asset.decorators",
    },
    "asyncflow.graph.assets": {
        "Asset": ". sdk sdk.definitions.asset",
        "AssetAlias AssetAll AssetAny AssetWatcher BaseAsset": "sdk sdk.definitions.asset",
        "DatasetAlias=AssetAlias DatasetAll=AssetAll DatasetAny=AssetAny": "datasets",
        "Metadata": "sdk sdk.definitions.asset.metadata",
    },
    "asyncflow.graph.cron": {"cron_presets=PRESETS": "utils.dates"},
    "asyncflow.graph.mappers": {
        "AllowedKeyMapper": """partition_mappers partition_mappers.allowed_key sdk
            sdk.definitions.partition_mappers.allowed_key""",
        "ChainMapper": """partition_mappers partition_mappers.chain sdk
            sdk.definitions.partition_mappers.chain""",
        """FanOutMapper StartOfDayMapper StartOfHourMapper StartOfMonthMapper
            StartOfQuarterMapper StartOfWeekMapper StartOfYearMapper""": """partition_mappers
            partition_mappers.temporal sdk sdk.definitions.partition_mappers.temporal""",
        "FixedKeyMapper": """partition_mappers partition_mappers.fixed_key sdk
            sdk.definitions.partition_mappers.fixed_key""",
        "IdentityMapper": """partition_mappers partition_mappers.identity sdk
            sdk.definitions.partition_mappers.identity""",
        "PartitionMapper RollupMapper": """partition_mappers partition_mappers.base sdk
            sdk.definitions.partition_mappers.base""",
        "ProductMapper": """partition_mappers partition_mappers.product sdk
            sdk.definitions.partition_mappers.product""",
    },
    "asyncflow.graph.partitions": {
        "CronPartitionTimetable": "sdk sdk.definitions.timetables.trigger timetables.trigger",
        "PartitionedAssetTimetable PartitionedAtRuntime": """sdk
            sdk.definitions.timetables.assets timetables.simple""",
    },
    "asyncflow.graph.periodic": {
        "CronDataIntervalTimetable DeltaDataIntervalTimetable": """sdk
            sdk.definitions.timetables.interval timetables.interval""",
        "CronTriggerTimetable DeltaTriggerTimetable MultipleCronTriggerTimetable": """sdk
            sdk.definitions.timetables.trigger timetables.trigger""",
    },
    "asyncflow.graph.schedules": {
        "ContinuousTimetable NullTimetable OnceTimetable": "timetables.simple",
        "EventsTimetable": "sdk sdk.definitions.timetables.events timetables.events",
    },
    "asyncflow.graph.timetables": {
        "DagRunInfo DataInterval TimeRestriction Timetable": "timetables.base",
    },
    "asyncflow.graph.windows": {
        """DayWindow HourWindow MonthWindow QuarterWindow SegmentWindow WeekWindow Window
            YearWindow""": """partition_mappers partition_mappers.window sdk
            sdk.definitions.partition_mappers.window""",
        "MinimumCount WaitForAll": """partition_mappers partition_mappers.wait_policy sdk
            sdk.definitions.partition_mappers.wait_policy""",
    },
}

"""The timetables whose runs are each for one partition of some data."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta, tzinfo

from asyncflow.core.dates import zone_named
from asyncflow.core.errors import ArgumentError
from asyncflow.core.events import AssetUpdate, Partition
from asyncflow.graph.assets import BaseAsset
from asyncflow.graph.cron import plain
from asyncflow.graph.mappers import KEY_FORMAT, IdentityMapper, PartitionMapper
from asyncflow.graph.periodic import CronTriggerTimetable
from asyncflow.graph.schedules import AssetOrTimeSchedule, NullTimetable


class PartitionedAtRuntime(NullTimetable):
    """It makes no runs. The DAG's tasks name their partitions with `add_partitions`."""

    summary = "PartitionedAtRuntime"


class CronPartitionTimetable(CronTriggerTimetable):
    """A run's partition is its own tick, or the one that is `run_offset` ticks from it."""

    def __init__(
        self,
        cron: str,
        *,
        timezone: str | tzinfo,
        run_offset: int | None = None,
        run_immediately: bool | timedelta = False,
        key_format: str = KEY_FORMAT,
    ) -> None:
        super().__init__(cron, timezone=timezone, run_immediately=run_immediately)
        if not isinstance(run_offset, int | None):
            raise ArgumentError(f"`run_offset` is a number of ticks, not {run_offset!r}.")
        self.zone = zone_named(timezone)
        self.run_offset, self.key_format = run_offset or 0, key_format

    def partition_at(self, run_after: datetime) -> Partition:
        tick = plain(run_after)
        for _ in range(abs(self.run_offset)):
            tick = self.ticks.after(tick) if self.run_offset > 0 else self.ticks.before(tick)
        return Partition(tick.astimezone(self.zone).strftime(self.key_format), tick.timestamp())


class PartitionedAssetTimetable(AssetOrTimeSchedule):
    """Its condition must hold within one partition, to which each update's key is mapped."""

    def __init__(
        self,
        *,
        assets: Collection[BaseAsset] | BaseAsset,
        partition_mapper_config: Mapping[BaseAsset, PartitionMapper] | None = None,
        default_partition_mapper: PartitionMapper | None = None,
    ) -> None:
        super().__init__(timetable=NullTimetable(), assets=assets)
        self.partition_mapper_config = dict(partition_mapper_config or {})
        self.default_partition_mapper = default_partition_mapper or IdentityMapper()

    @property
    def summary(self) -> str:
        return f"partitions of {super().summary}"

    def mapper_for(self, update: AssetUpdate) -> PartitionMapper:
        config = self.partition_mapper_config.items()
        found = (mapper for asset, mapper in config if asset.keys & update.keys)
        return next(found, self.default_partition_mapper)

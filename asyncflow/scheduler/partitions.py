"""Which partitions of a DAG have become due. Nothing is stored: it is a replay of the updates."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple
from zlib import crc32

from asyncflow.core.dates import to_utc
from asyncflow.core.events import AssetUpdate, Partition
from asyncflow.core.states import DagRunType
from asyncflow.core.wording import describe
from asyncflow.engine.subscribers import logger
from asyncflow.graph.mappers import keys_from
from asyncflow.graph.partitions import PartitionedAssetTimetable
from asyncflow.runtime.secrets import mask


class DuePartition(NamedTuple):
    partition: Partition
    updates: list[AssetUpdate]
    """The last is the one that completed it."""

    @property
    def run_id(self) -> str:
        """Every replay gives the same, so that no run is made twice."""
        last = self.updates[-1]
        start = DagRunType.ASSET_TRIGGERED.generate_run_id(to_utc(last.time))
        return f"{start}_{last.id}_{crc32(ascii(self.partition.key).encode()):08x}"


class Partitions:
    def __init__(self, dag_id: str, timetable: PartitionedAssetTimetable) -> None:
        self._dag_id, self._timetable = dag_id, timetable
        self._gathered: dict[str, list[AssetUpdate]] = {}
        self.due: deque[DuePartition] = deque()

    def add(self, update: AssetUpdate, *, is_new: bool) -> None:
        """An update that is not new still counts, but what it completes gets no run."""
        if not update.partition:
            if is_new:
                self._warn(update, "It names no partition.")
            return
        try:
            mapper = self._timetable.mapper_for(update)
            for key in dict.fromkeys(keys_from(mapper, update.partition.key)):
                self._gathered.setdefault(key, []).append(update)
                if self._is_complete(key):
                    updates = self._gathered.pop(key)
                    if is_new:
                        self.due.append(DuePartition(self._partition(key, updates), updates))
        except Exception as error:
            if is_new:
                self._warn(update, f"Its key is {update.partition.key!r}. {describe(error)}")

    def _warn(self, update: AssetUpdate, why: str) -> None:
        logger.warning("`%s` ignores an update of %s. %s", self._dag_id, update.name, mask(why))

    def _is_complete(self, key: str) -> bool:
        by_asset: dict[tuple[str, str], list[AssetUpdate]] = {}
        for update in self._gathered[key]:
            by_asset.setdefault((update.name, update.uri), []).append(update)
        complete: set[str] = set()
        for updates in by_asset.values():
            arrived = {each.partition.key for each in updates if each.partition}
            if self._timetable.mapper_for(updates[0]).is_complete(key, arrived):
                complete.update(*(each.keys for each in updates))
        condition = self._timetable.asset_condition
        return condition is not None and condition.holds(complete)

    def _partition(self, key: str, updates: list[AssetUpdate]) -> Partition:
        """Its date is what its key tells, or else its updates' own, if they agree on one."""
        pairs = [(self._timetable.mapper_for(each), each.partition) for each in updates]
        dates = {mapper.to_partition_date(key) for mapper, _ in pairs} - {None}
        dates = dates or {
            mapper.carry_partition_date(to_utc(source.time)) for mapper, source in pairs if source
        } - {None}
        date = dates.pop() if len(dates) == 1 else None
        return Partition(key, date.timestamp() if date else None)

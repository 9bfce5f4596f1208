"""One DAG's schedule: a coroutine that sleeps until a run is due, and then makes it."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

from asyncflow.core.dates import iso, to_utc
from asyncflow.core.errors import AsyncflowError, StoreError
from asyncflow.core.events import AssetUpdate
from asyncflow.core.states import DagRunType
from asyncflow.core.wording import describe
from asyncflow.engine.api.internals import History, Internals, RunRequest
from asyncflow.engine.subscribers import logger
from asyncflow.graph.assets import BaseAsset
from asyncflow.graph.dag import DAG
from asyncflow.graph.partitions import PartitionedAssetTimetable
from asyncflow.graph.periodic import in_words
from asyncflow.graph.timetables import DagRunInfo, DataInterval
from asyncflow.runtime.secrets import mask
from asyncflow.scheduler.bookmarks import About, Bookmark, Bookmarks
from asyncflow.scheduler.partitions import DuePartition, Partitions

CATCHING_UP_AT_ONCE = 16
"""For a DAG that sets no `max_active_runs`."""
_AFTER_A_PROBLEM, _AFTER_AN_OUTAGE = 10.0, 0.5
_position_of = attrgetter("last_start", "last_end", "since")
_TIMER_SLACK = 0.2
"""Linux may end a long sleep up to a tenth of a second late, so the last stretch is a short one."""


def about(dag: DAG, next_run: DagRunInfo | None = None, problem: str | None = None) -> About:
    due = next_run and next_run.run_after.timestamp()
    file = str(dag.file.path) if dag.file else dag.fileloc
    return About(file, dag.dialect.name, in_words(dag.timetable), due, problem)


def _runs_needed(dag: DAG) -> int:
    """How many of its latest runs decide whether the next one is made, or its tasks may run."""
    looks_back = any(task.depends_on_past for task in dag.tasks)
    return max(dag.max_consecutive_failed_dag_runs or 0, int(looks_back))


class Schedule:
    def __init__(self, internals: Internals, bookmarks: Bookmarks, dag: DAG) -> None:
        self._internals = internals
        self._bookmarks = bookmarks
        self.dag, self._runs_needed = dag, _runs_needed(dag)
        self.next_run: DagRunInfo | None = None
        self.problem = dag.schedule_refusal
        self.updates: list[AssetUpdate] = []
        """Those of its assets that no run has used, as far as it knows."""
        self._partitions: Partitions | None = None
        self.is_held_up = False
        """A run is due, and waits for an earlier one to end."""
        self.is_asleep = asyncio.Event()
        self._planned_from: tuple[Bookmark, DAG] | None = None
        self._alarm: asyncio.Future[None] = asyncio.Future()
        self._has_loaded_updates = False
        self._described: tuple[About, int] | None = None

    @property
    def wakes_when_a_run_ends(self) -> bool:
        return self.is_held_up or bool(self.dag.max_consecutive_failed_dag_runs)

    def replace_dag(self, dag: DAG) -> None:
        self.dag, self._partitions, self._has_loaded_updates = dag, None, False
        self._runs_needed = _runs_needed(dag)
        self.wake()

    def start_over(self) -> None:
        """Forget what is held in memory, so that it is read from the store again."""
        self.updates, self._described = [], None
        self.replace_dag(self.dag)

    async def _load_updates(self, mark: Bookmark) -> None:
        """Read its assets' unused updates, or all of them if partitioned, as old ones count."""
        dag, log, last_id = self.dag, self._internals.assets, self._internals.assets.last_id
        if condition := dag.timetable.asset_condition:
            is_partitioned = isinstance(dag.timetable, PartitionedAssetTimetable)
            since = 0 if is_partitioned else mark.last_update or 0
            past = await self._internals.read(partial(log.since, condition.keys, since))
            if dag is not self.dag:
                return
            heard = [update for update in self.updates if update.id > last_id]
            self.updates = [update for update in past if update.id <= last_id] + heard
            if isinstance(dag.timetable, PartitionedAssetTimetable):
                self._partitions = Partitions(dag.dag_id, dag.timetable)
        self._has_loaded_updates = True

    def wake(self) -> None:
        self.is_asleep.clear()
        if not self._alarm.done():
            self._alarm.set_result(None)

    async def run(self) -> None:
        while True:
            self._alarm = asyncio.Future()
            try:
                seconds = await self._step()
                self.problem = self.dag.schedule_refusal
            except (Exception, SystemExit) as error:
                self._report(error)
                seconds = _AFTER_AN_OUTAGE if isinstance(error, StoreError) else _AFTER_A_PROBLEM
            now = about(self.dag, self.next_run, self.problem), self._runs_needed
            if self._described != now:
                self._bookmarks.describe(self.dag.dag_id, *now)
                self._described = now
            if seconds == 0:
                await asyncio.sleep(0)
                continue
            if not self._alarm.done():
                self.is_asleep.set()
            await (
                self._alarm
                if seconds is None
                else self._internals.clock.sleep(seconds, self._alarm)
            )
            self.is_asleep.clear()

    def _report(self, error: BaseException) -> None:
        problem = mask(str(error) if isinstance(error, AsyncflowError) else describe(error))
        if problem != self.problem:
            logger.error("No run of `%s` can be scheduled: %s", self.dag.dag_id, problem)
        self.problem = problem

    async def _step(self) -> float | None:
        """Make one run if one is due. Returns how long to sleep, or `None` for until woken."""
        dag, self.is_held_up = self.dag, False
        mark = self._bookmarks.read(dag.dag_id)
        assert mark
        if mark.is_paused or dag.schedule_refusal:
            self.next_run = self._planned_from = None
            return None
        if not self._has_loaded_updates:
            await self._load_updates(mark)
            if dag is not self.dag:
                return 0
        if await self._has_failed_too_often(mark):
            return await self._pause(mark)
        now = self._internals.clock.now()
        run, due = self._plan(mark, now), await self._partition_due(mark)
        updates = due.updates if due else self._updates_due(mark)
        left = run.run_after.timestamp() - now if run else None
        if not updates and (left is None or left > 0):
            return left and (left - _TIMER_SLACK if left > 1 else left)
        most = self._most_active()
        if most and await self._is_full(most):
            return None
        if most and await self._has_failed_too_often(mark):  # The run that made room, just now.
            return await self._pause(mark)
        await self._internals.catalog.current(dag)  # If its file is broken, this is cancelled.
        if self.dag is not dag or self._bookmarks.read(dag.dag_id) != mark:
            return 0
        if run and left is not None and left <= 0:
            return await self._make_timed_run(run, mark, most, now)
        if due:
            return await self._make_partition_run(due, mark, most)
        updates = self._updates_due(mark) or updates  # More may have come while it looked for room.
        moved = mark._replace(last_update=updates[-1].id)
        await self._bookmarks.make_run(self._request_for(updates), moved, most)
        return 0

    async def _is_full(self, most: int) -> bool:
        self.is_held_up, dag_id = True, self.dag.dag_id  # A run that ends meanwhile must wake it.
        self.is_held_up = (
            await self._internals.ask(lambda runs: runs.count_unfinished(dag_id)) >= most
        )
        return self.is_held_up

    def _plan(self, mark: Bookmark, now: float) -> DagRunInfo | None:
        """A run that was planned ahead stays due, though a timetable asked later might skip it."""
        old_mark, old_dag = self._planned_from or (None, None)
        is_due = self.next_run and self.next_run.run_after.timestamp() <= now
        is_current = old_mark and _position_of(old_mark) == _position_of(mark)
        if not (is_current and (old_dag is self.dag or (is_due and self._is_alike(old_dag)))):
            self.next_run = mark.next_run(self.dag, now)
            if not self.next_run and mark.since and mark._replace(since=None).next_run(self.dag):
                message = "`%s` makes no run: all were due before %s, where new schedules begin."
                logger.warning(message, mark.dag_id, iso(mark.since))
        self._planned_from = mark, self.dag
        return self.next_run

    def _is_alike(self, other: DAG | None) -> bool:
        return other is not None and about(other) == about(self.dag)

    async def _make_timed_run(
        self, run: DagRunInfo, mark: Bookmark, most: int | None, now: float
    ) -> float | None:
        dag, calendar = self.dag, self.dag.calendar
        following = calendar.after(run.data_interval, catchup=True, now=now)
        if following and following.run_after.timestamp() <= now:
            if not dag.catchup or dag.timetable.active_runs_limit:
                latest = mark.next_run(dag, now)
                run = latest if latest and latest.run_after.timestamp() <= now else run
            elif await self._is_full(most := most or CATCHING_UP_AT_ONCE):
                return None
        start, end = (moment.timestamp() for moment in run.data_interval)
        request = RunRequest.for_date(dag, DagRunType.SCHEDULED, run)
        await self._bookmarks.make_run(request, mark._replace(last_start=start, last_end=end), most)
        return 0

    async def _partition_due(self, mark: Bookmark) -> DuePartition | None:
        if not self._partitions:
            return None
        used, due = mark.last_update or 0, self._partitions.due
        for each in self.updates:
            self._partitions.add(each, is_new=each.id > used and not mark.was_paused_at(each.time))
        self.updates = []

        def is_made(runs: History) -> bool:
            return runs.info_of(self.dag, due[0].run_id) is not None

        while due and (due[0].updates[-1].id <= used or bool(await self._internals.ask(is_made))):
            due.popleft()
        return due[0] if due else None

    async def _make_partition_run(
        self, due: DuePartition, mark: Bookmark, most: int | None
    ) -> float:
        """One update may complete several partitions. The bookmark moves with the last run."""
        if not self._partitions or not (queue := self._partitions.due) or queue[0] is not due:
            return 0  # The DAG was added anew.
        cause = due.updates[-1].id
        is_last = len(queue) == 1 or queue[1].updates[-1].id != cause
        request = self._request_for(due.updates)
        request.run_id, request.partition = due.run_id, due.partition
        moved = mark._replace(last_update=cause) if is_last else mark
        if await self._bookmarks.make_run(request, moved, most):
            queue.popleft()
        return 0

    def _most_active(self) -> int | None:
        limits = self.dag.max_active_runs, self.dag.timetable.active_runs_limit
        return min(filter(None, limits), default=None)

    def awaited(self, mark: Bookmark) -> list[tuple[BaseAsset, bool]]:
        """Each asset of its condition, and whether it has had an update that no run has used."""
        keys, condition = self._updated_keys(mark), self.dag.timetable.asset_condition
        return [(leaf, leaf.holds(keys)) for leaf in (condition.leaves() if condition else ())]

    def _updates_due(self, mark: Bookmark) -> list[AssetUpdate]:
        """As in Airflow, an update during a pause starts no run, but is handed to the next."""
        if (condition := self.dag.timetable.asset_condition) is None or not self.updates:
            return []
        used = mark.last_update or 0  # A partition's update is for partitioned DAGs alone.
        self.updates = [each for each in self.updates if each.id > used and not each.partition]
        return list(self.updates) if condition.holds(self._updated_keys(mark)) else []

    def _updated_keys(self, mark: Bookmark) -> set[str]:
        """The keys of the assets with an update that is unused, and came while it was active."""
        unused = (each for each in self.updates if each.id > (mark.last_update or 0))
        return {key for each in unused if not mark.was_paused_at(each.time) for key in each.keys}

    def _request_for(self, updates: Sequence[AssetUpdate]) -> RunRequest:
        now = self._internals.unique_time()
        date, interval = to_utc(now), None
        run_type = DagRunType.ASSET_TRIGGERED
        run_id = f"{run_type.generate_run_id(date)}_{secrets.token_hex(4)}"
        if self.dag.dialect.runs_go_by_logical_date:
            run_type = DagRunType.DATASET_TRIGGERED
            run_id = run_type.generate_run_id(date)
            times = [at for each in updates for at in (each.source_dates or [0, each.time])[1:]]
            interval = DataInterval.of(min(times), max(times))
        return RunRequest(
            self.dag,
            run_id=run_id,
            logical_date=date,
            data_interval=interval or DataInterval.exact(date),
            run_type=run_type,
            due=now,
            updates=updates,
        )

    async def _has_failed_too_often(self, mark: Bookmark) -> bool:
        most = self.dag.max_consecutive_failed_dag_runs
        if not most:
            return False
        ends = await self._internals.ask(lambda runs: runs.failures_in_a_row(mark.dag_id, most))
        return len(ends) == most and max(ends) > (mark.unpaused_at or 0)

    async def _pause(self, mark: Bookmark) -> float:
        if await self._bookmarks.move({mark.dag_id: (mark, mark.paused(True))}):
            count = self.dag.max_consecutive_failed_dag_runs
            logger.warning("`%s` is paused, as its last %d runs have failed.", mark.dag_id, count)
        return 0

"""The scheduler: it keeps each DAG's schedule going, and wakes it for whatever concerns it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from math import inf
from typing import NamedTuple, Self

from asyncflow.core.dates import iso, to_utc
from asyncflow.core.errors import (
    DagLoadError,
    DagNotFound,
    DefinitionError,
    EngineClosed,
    StoreError,
)
from asyncflow.core.events import AssetUpdate
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.internals import Internals
from asyncflow.engine.subscribers import logger
from asyncflow.graph.arguments import convert
from asyncflow.graph.assets import Asset, AssetWatcher, BaseAsset
from asyncflow.graph.dag import DAG, by_version
from asyncflow.graph.timetables import DagRunInfo
from asyncflow.scheduler.bookmarks import Bookmark, Bookmarks, Overdue
from asyncflow.scheduler.schedule import Schedule
from asyncflow.scheduler.watchers import watch

_CLOCK_CHECK = 5.0
"""Seconds between looks at whether the wall clock has been set, or the machine has slept."""
_A_JUMP = 0.05
_AT_ONCE = 16


_open: dict[Engine, Scheduler] = {}


def scheduler_of(engine: Engine) -> Scheduler | None:
    return _open.get(engine)


class ScheduleStatus(NamedTuple):
    dag: DAG
    is_paused: bool
    next_run: DagRunInfo | None
    problem: str | None
    """Why it makes no runs, though it should."""


def bookmarks_of(internals: Internals) -> Bookmarks:
    if internals.store is None:
        return Bookmarks(internals)
    from asyncflow.scheduler.stored import StoredBookmarks

    return StoredBookmarks(internals, internals.store)


class Scheduler:
    """Starts an engine's runs when they are due. Use it as `async with Scheduler(engine)`.

    dags: those to schedule, by default the engine's. The engine gets to know them too.
    since: a schedule that has never made a run makes none that was due before this. It is kept.
    """

    def __init__(
        self,
        engine: Engine,
        dags: Mapping[str, DAG] | Iterable[DAG] | None = None,
        *,
        since: datetime | str | None = None,
    ) -> None:
        self._since = None if since is None else convert("since", since, to_utc).timestamp()
        self.engine = engine
        self._internals = internals_of(engine)
        given = self._internals.catalog.dags if dags is None else dags
        earlier = getattr(given, "earlier", ())
        self._first = [*earlier, *(given.values() if isinstance(given, Mapping) else given)]
        self._dags: dict[str, DAG] = {}
        self._schedules: dict[str, Schedule] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._consumers: dict[str, set[Schedule]] = {}
        """By the keys of the assets that they wait for."""
        self._watchers: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._watched: dict[tuple[str, str], tuple[Asset, AssetWatcher]] = {}
        self._store_has_changed = asyncio.Event()
        self._must_reread = False
        self._exits: ExitStack | None = None
        self.load_errors: Mapping[str, DagLoadError] = {}
        """By path, why files of the folder that it serves do not load."""

    async def __aenter__(self) -> Self:
        internals = self._internals
        internals.require_open()
        await internals.settled()  # So that only later updates of assets are news.
        for dag in self._first:
            if dag.schedule_refusal:
                raise DefinitionError(dag.schedule_refusal, dag.location)
        if store := internals.store:
            from asyncflow.store import schedules

            if self._since is not None:
                await internals.commit(partial(schedules.keep_since, since=self._since))
            self._since = await internals.read(partial(schedules.kept_since, store))
        self._bookmarks = bookmarks_of(internals)
        internals.catalog.is_paused = self._bookmarks.is_paused
        exits = self._exits = ExitStack()
        _open[self.engine] = self
        exits.callback(_open.pop, self.engine, None)
        exits.callback(internals.topics.retirements.add(self._on_retirement))
        exits.callback(internals.topics.store_changes.add(lambda _: self._store_has_changed.set()))
        exits.callback(internals.topics.reconnections.add(self._on_reconnection))
        exits.callback(internals.topics.lapses.add(self._on_lapse))
        exits.callback(internals.topics.asset_updates.add(self._on_update))
        exits.callback(internals.in_background(self._watch_the_clock()).cancel)
        exits.callback(internals.in_background(self._watch_the_store()).cancel)
        try:
            await self.add(self._first)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        """Its runs go on, for as long as the engine is open."""
        if self._exits:
            self._exits.close()
        self._exits = None
        for task in (*self._tasks.values(), *self._watchers.values()):
            task.cancel()

    def _require_open(self) -> None:
        if self._exits is None:
            raise EngineClosed("A scheduler works only inside its `async with` block.")

    async def add(self, dags: Iterable[DAG], *, paused: bool = False) -> None:
        """Schedule these, in place of any with the same ids. A running run keeps its own DAG.

        `paused` is for those that are new, or have been paused ever since, and do not say.
        """
        self._require_open()
        dags = [dag for dag in dags if dag.parent_dag is None]
        by_version(dags)
        await self._prepare_bookmarks(list({dag.dag_id: dag for dag in dags}.values()), paused)
        self._require_open()
        for count, dag in enumerate(dags, 1):
            self._dags[dag.dag_id] = dag
            self._internals.catalog.add(dag)
            self._start_schedule(dag)
            if not count % _AT_ONCE:
                await asyncio.sleep(0)
        self._sync_watchers()
        self._internals.on_new_dags()

    async def _prepare_bookmarks(self, dags: list[DAG], paused: bool) -> None:
        def wanted(dag: DAG, old: Bookmark | None) -> Bookmark:
            mark = old or Bookmark(dag.dag_id, is_paused=True)
            said = dag.is_paused_upon_creation
            if mark.is_paused and mark.paused_at is None and not (paused if said is None else said):
                mark = mark.paused(False) if old else mark._replace(is_paused=False)
            if self._since is not None and mark.last_start is None:
                mark = mark._replace(since=self._since)
            if dag.timetable.asset_condition is None:
                return mark._replace(last_update=None)
            is_new = mark.last_update is None
            return mark._replace(last_update=self._internals.assets.last_id) if is_new else mark

        await self._bookmarks.refresh()
        while True:
            olds = ((dag, self._bookmarks.read(dag.dag_id)) for dag in dags)
            moves = {
                dag.dag_id: (old, new) for dag, old in olds if (new := wanted(dag, old)) != old
            }
            if not moves or await self._bookmarks.move(moves):
                break
        for dag in (each for each in dags if each.catchup and each.dag_id in moves):
            old, new = moves[dag.dag_id]
            is_cut = dag.start_date and dag.start_date.timestamp() < (new.since or -inf)
            if is_cut and new.since != (old and old.since):
                message = "`%s` makes no run before %s, where new schedules begin. A backfill can."
                logger.warning(message, dag.dag_id, iso(new.since))

    def _start_schedule(self, dag: DAG) -> None:
        if schedule := self._schedules.get(dag.dag_id):
            self._listen(schedule, set.discard)
            schedule.replace_dag(dag)
        else:
            schedule = self._schedules[dag.dag_id] = Schedule(self._internals, self._bookmarks, dag)
            self._tasks[dag.dag_id] = self._internals.in_background(schedule.run())
        self._listen(schedule, set.add)

    def _listen(
        self, schedule: Schedule, change: Callable[[set[Schedule], Schedule], None]
    ) -> None:
        condition = schedule.dag.timetable.asset_condition
        for key in condition.keys if condition else ():
            change(self._consumers.setdefault(key, set()), schedule)

    def remove(self, dag_id: str) -> None:
        """Make no more of its runs. Should it come back, it goes on from where it was."""
        self._require_open()
        if schedule := self._schedules.pop(dag_id, None):
            self._listen(schedule, set.discard)
            self._tasks.pop(dag_id).cancel()
            schedule.is_asleep.set()
            del self._dags[dag_id]
            self._internals.catalog.remove(dag_id)
            self._internals.limits.declare_pools_of(dag_id, {})
            self._sync_watchers()
            self._internals.on_new_dags()
        self._bookmarks.note_gone(dag_id)

    async def pause(self, dag_id: str) -> None:
        """Its schedule makes no runs until `unpause`. Other runs of it start and go on as ever."""
        await self._set_paused(dag_id, True)

    async def unpause(self, dag_id: str) -> None:
        """Let its schedule make runs. `overdue` says how many are due at once."""
        await self._set_paused(dag_id, False)

    async def overdue(self, dag_id: str) -> Overdue:
        """The runs that its schedule has yet to make for the past, and makes unless paused."""
        dag, mark = self._schedule_of(dag_id).dag, self._bookmarks.read(dag_id) or Bookmark(dag_id)
        now = self._internals.clock.now()
        since = mark.last_start or -inf
        taken = await self._internals.ask(lambda runs: runs.logical_times(dag_id, since))
        return await self._internals.in_thread(partial(mark.overdue, dag, now, taken))

    async def _set_paused(self, dag_id: str, is_paused: bool) -> None:
        schedule = self._schedule_of(dag_id)
        await self._bookmarks.set_paused(dag_id, is_paused)
        schedule.wake()
        self._sync_watchers()

    @property
    def dags(self) -> Mapping[str, DAG]:
        return self._dags

    def status(self, dag_id: str) -> ScheduleStatus:
        """Whether it is paused, its next run, and what keeps it from making runs."""
        schedule, is_paused = self._schedule_of(dag_id), bool(self._bookmarks.is_paused(dag_id))
        return ScheduleStatus(schedule.dag, is_paused, schedule.next_run, schedule.problem)

    def awaited(self, dag_id: str) -> list[tuple[BaseAsset, bool]]:
        """Each asset of its schedule, and whether that has been updated for its next run."""
        return self._schedule_of(dag_id).awaited(self._bookmarks.read(dag_id) or Bookmark(dag_id))

    def is_held_up(self, dag_id: str) -> bool:
        """A run is due, and waits for an earlier one to end."""
        return self._schedule_of(dag_id).is_held_up

    def _schedule_of(self, dag_id: str) -> Schedule:
        self._require_open()
        if dag_id not in self._schedules:
            hint = did_you_mean(dag_id, self._schedules)
            raise DagNotFound(f"The scheduler has no DAG `{dag_id}`.{hint}")
        return self._schedules[dag_id]

    async def join(self) -> None:
        """Wait until no run is due or active here, as after a catch-up."""
        await self._bookmarks.refresh()
        self._wake(self._schedules.values())
        while True:
            await self.engine.join()
            await self._internals.settled()
            awake = [each for each in self._schedules.values() if not each.is_asleep.is_set()]
            if not awake and self._internals.is_idle:
                return
            for schedule in awake:
                await schedule.is_asleep.wait()

    def _wake(self, schedules: Iterable[Schedule | None]) -> None:
        for schedule in filter(None, schedules):
            schedule.wake()

    def _on_retirement(self, dag_id: str) -> None:
        schedule = self._schedules.get(dag_id)
        if schedule and schedule.wakes_when_a_run_ends:
            schedule.wake()

    async def _watch_the_store(self) -> None:
        while await self._store_has_changed.wait():
            self._store_has_changed.clear()
            with suppress(StoreError):  # It hears again when the store is back.
                await (self._reread() if self._must_reread else self._bookmarks.refresh())
            self._on_store_change()

    def _on_store_change(self) -> None:
        moved = [self._schedules.get(dag_id) for dag_id in self._bookmarks.moved]
        self._bookmarks.moved.clear()
        self._wake([*moved, *(each for each in self._schedules.values() if each.is_held_up)])
        if any(each and each.dag.timetable.asset_condition for each in moved):
            self._sync_watchers()

    def _on_reconnection(self, _: None) -> None:
        self._must_reread = True
        self._store_has_changed.set()

    async def _reread(self) -> None:
        """The store may have lost its latest commits, even a DAG's whole bookmark."""
        self._must_reread = False
        try:
            known = {name: self._bookmarks.read(name) for name in self._schedules}
            lost = await self._bookmarks.reread()
            if moves := {name: (None, mark) for name in lost if (mark := known.get(name))}:
                await self._bookmarks.move(moves)
        except StoreError:
            self._must_reread = True
            raise
        for schedule in self._schedules.values():
            schedule.start_over()

    def _on_lapse(self, _: None) -> None:
        for key, watched in self._watched.items():
            self._watchers[key].cancel()
            self._watchers[key] = self._internals.in_background(watch(self.engine, *watched))

    def _on_update(self, update: AssetUpdate) -> None:
        for schedule in {each for key in update.keys for each in self._consumers.get(key, ())}:
            schedule.updates.append(update)
            schedule.wake()

    def _sync_watchers(self) -> None:
        wanted: dict[tuple[str, str], tuple[Asset, AssetWatcher]] = {}
        for schedule in set().union(*self._consumers.values()):
            dag = schedule.dag
            condition = dag.timetable.asset_condition
            leaves = condition.leaves() if condition else ()
            for asset in (leaf for leaf in leaves if isinstance(leaf, Asset)):
                for watcher in asset.watchers:
                    if not (self.status(dag.dag_id).is_paused or dag.schedule_refusal):
                        wanted[asset.uri, watcher.name] = asset, watcher
        self._watched = wanted
        for key in self._watchers.keys() - wanted.keys():
            self._watchers.pop(key).cancel()
        for key in wanted.keys() - self._watchers.keys():
            self._watchers[key] = self._internals.in_background(watch(self.engine, *wanted[key]))

    async def _watch_the_clock(self) -> None:
        """Timers go by elapsed time, so after a jump of the wall clock they are all set anew."""
        internals = self._internals
        offset = internals.clock.now() - internals.elapsed()
        while True:
            await asyncio.sleep(_CLOCK_CHECK)
            if abs((now := internals.clock.now() - internals.elapsed()) - offset) > _A_JUMP:
                offset = now
                self._wake(self._schedules.values())

"""Leaving to the store the runs that only wait, so that they take no memory."""

from __future__ import annotations

import asyncio
import math
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from asyncflow.core.states import FINISHED, RUNNING
from asyncflow.engine.state import phases
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.reasons import awaits_people
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.stages import Stream
from asyncflow.executors.local import overrides
from asyncflow.runtime.awaiting import try_of
from asyncflow.store import queue
from asyncflow.store.rows import Wait
from asyncflow.store.writer import POLL

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage

QUIET, QUIET_IN_CODE = 2.0, 60.0
"""Seconds without an event. The second holds if a task's code must be stopped, and replayed."""
SHORTEST_STAY = 5.0
_AT_ONCE, _TASKS_AT_ONCE = 100, 5000
_MOST_INSTANCES = 5000
_PATIENCE = 3.0
_LONGEST_TIMED_REPLAY = 1.0
_TasksByTry = dict[object, list[asyncio.Task[object]]]


class Parking:
    def __init__(self, storage: DurableStorage) -> None:
        self._storage, self._shared = storage, storage.shared
        self._seen: dict[int, tuple[int, float]] = {}
        """By key, how many events each active run had, and since when."""
        self._searched_at = -math.inf

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(min(QUIET / 2, 1))
            await self.sweep()

    async def sweep(self) -> None:
        storage, now = self._storage, self._shared.loop.time()
        tasks = await self._tasks_by_try(now)
        runs, before, self._seen = list(storage.active), self._seen, {}
        while runs and self._shared.is_open and not storage.journal.is_failing:
            some, runs[-_AT_ONCE:], leaving = runs[-_AT_ONCE:], [], []
            for run in some:
                key, events = run.bus.key, run.bus.count
                since = seen[1] if (seen := before.get(key)) and seen[0] == events else now
                self._seen[key] = events, since
                if now - since >= QUIET and self._prepare(run, now - since, tasks):
                    leaving.append(run)
            if leaving:
                storage.owned.park(leaving)
            await asyncio.sleep(0)

    async def _tasks_by_try(self, now: float) -> _TasksByTry | None:
        """It goes through all the loop's tasks, so only now and then, and if a run is quiet."""
        is_due = now - self._searched_at >= QUIET_IN_CODE / 12
        if not (is_due and any(now - since >= QUIET_IN_CODE for _, since in self._seen.values())):
            return None
        self._searched_at = now
        found: _TasksByTry = {}
        if any(run.graph.ledgers for run in self._storage.active):
            for count, task in enumerate(asyncio.all_tasks(), 1):
                found.setdefault(try_of(task), []).append(task)
                if not count % _TASKS_AT_ONCE:
                    await asyncio.sleep(0)
        return found

    async def wake(self, dag_id: str, run_id: str) -> bool:
        """Have a parked run take on its DAG as that is now. False if it is not one that could."""
        storage = self._storage
        read = partial(storage.store.find_run, dag_id, run_id)
        if not ((row := await storage.read(read)) and row.is_parked and row.started):
            return False
        if not (storage.versions.latest(dag_id) or await storage.versions.is_offered(row)):
            return False
        await storage.call(partial(queue.wake, run=row.id))
        storage.claims.wake()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while (now := await storage.read(read)) and now.stamp == row.stamp:
                    await asyncio.sleep(POLL)
        return True

    def _prepare(self, run: RunState, quiet_for: float, tasks: _TasksByTry | None) -> bool:
        """Tell the journal, if it can be parked."""
        if not self._could_be_woken(run):
            return False
        instances = list(islice(run.graph.everyone(), _MOST_INSTANCES))
        callers = [each for each in instances if _is_idle_caller(each)]
        if len(instances) == _MOST_INSTANCES or (callers and quiet_for < QUIET_IN_CODE):
            return False
        for attempt in (each.attempt for each in callers):
            if tasks is None or not (attempt and attempt.awaits_only_calls(tasks.get(attempt, ()))):
                return False
        others = set(instances).difference(callers)
        wake_at = min([_next_deadline(run), *map(_next_need, others), *map(_timeout_of, callers)])
        if wake_at < run.bus.now() + SHORTEST_STAY:
            return False
        storage = self._storage
        run.leave_room_to_store()
        for each in callers:
            assert each.last_try
            items = each.feed.contents.size if isinstance(each, Stream) else 0
            each.last_try.wait = Wait(1, afresh=True, items=items)  # The same try begins again.
            each.save()
        seen = storage.signals.last_seen, storage.inboxes.last_seen
        until = None if wake_at == math.inf else wake_at
        storage.journal.note_parking(run.bus, until, seen, any(map(awaits_people, instances)))
        return True

    def _could_be_woken(self, run: RunState) -> bool:
        """As it is now, by this engine."""
        info, storage = run.info, self._storage
        if run.phase not in (phases.RUNNING, phases.DELAYED) or not run.bus.journal:
            return False
        if run.is_wanted or run.stopper or run.sweeps or run.graph.owed:
            return False
        if info.resources or info.has_unstored_secrets or any(run.stopped_code.running()):
            return False
        if any(feed.has_timer for feed in run.graph.feeds.values()):
            return False
        return storage.would_resume(info)


def _next_deadline(run: RunState) -> float:
    """When it is to start, or to time out."""
    info, timeout = run.info, run.info.dag.dagrun_timeout
    moments = (
        info.start_at if run.phase is phases.DELAYED else None,
        info.deadline,
        run.started + timeout.total_seconds() if run.started and timeout else None,
    )
    return min(filter(None, moments), default=math.inf)


def _is_idle_caller(instance: Instance) -> bool:
    attempt, step = instance.attempt, instance.step
    if not (attempt and instance.state is RUNNING and attempt.awaits_calls and attempt.can_leave):
        return False
    ledger = instance.graph.ledgers.get((instance.node.task_id, instance.map_index))
    is_replayable = step.reruns and not (step.prepares or overrides(step.task, "on_kill"))
    if not (is_replayable and ledger and ledger.unfinished):
        return False
    # Its own code would spend the timeout a second time.
    return step.timeout is None or sum(e.call.lead for e in ledger.calls) < _LONGEST_TIMED_REPLAY


def _timeout_of(instance: Instance) -> float:
    """When a task that waits runs out of time."""
    run, step, record = instance.graph.run(), instance.step, instance.last_try
    moments = [math.inf]
    if step.total_timeout and instance.ready_at is not None:
        left = instance.ready_at + step.total_timeout - run.shared.elapsed()
        moments.append(run.bus.now() + left)
    if step.timeout is not None and record and instance.state is RUNNING:
        moments.append(record.started + step.timeout)
    return min(moments)


def _next_need(instance: Instance) -> float:
    """When it needs its engine again. That is 0 unless it only waits."""
    if instance.state in FINISHED or instance.state is None:
        return 0 if instance.coroutine and instance.verdict else math.inf
    record, attempt = instance.last_try, instance.attempt
    if not (record and record.resumes_at) or (attempt and not attempt.can_leave):
        return 0
    return min(record.resumes_at, _timeout_of(instance))

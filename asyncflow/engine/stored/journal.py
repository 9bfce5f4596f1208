"""The store as a subscriber to the bus: it gathers what has changed, and commits it in groups.

One commit is under way at a time, and takes whatever has gathered meanwhile. No timer is needed.
A commit holds whole passes of the loop, so events that are published together are kept together.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, msgpack

from asyncflow.core.errors import LeaseLost, StoreError, UnserializableValue, WriteRefused
from asyncflow.engine.capacity.pacer import AT_ONCE
from asyncflow.engine.state.bus import Bus
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.journal import LogSource
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.shared import Shared
from asyncflow.engine.state.tries import Try
from asyncflow.engine.stored import waits
from asyncflow.engine.stored.leases import Leases
from asyncflow.engine.stored.logs import LogSaver
from asyncflow.engine.stored.saving import row_of, row_of_run
from asyncflow.engine.subscribers import logger
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.graph.dag import DAG
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import to_thread, without_blocking
from asyncflow.runtime.waiting import Pause, TaskDeferred
from asyncflow.store import intake, queue, writes
from asyncflow.store.database import Connection
from asyncflow.store.events import event_rows
from asyncflow.store.graphs import snapshot_of
from asyncflow.store.refusals import sort_out
from asyncflow.store.rows import Wait, check_key
from asyncflow.store.store import Store
from asyncflow.store.writer import Work, Writer

T = TypeVar("T")
RETRY_WAIT = 0.2
_MOST_FOR_A_TRY = 500_000_000  # They share a row, which SQLite limits to twice that.


class Owner(NamedTuple):
    """Who fails if the store refuses a write: a try, or else a whole run."""

    run: int
    task_id: str = ""
    map_index: int = -1
    number: int = 0


class Write(Struct):
    work: Work
    owner: Owner | None
    is_ordinary: bool = False

    def __call__(self, db: Connection) -> None:
        self.work(db)


class _Call(Struct):
    work: Work
    answer: asyncio.Future[Any]

    def __call__(self, db: Connection) -> Any:
        return self.work(db)

    def fail(self, error: StoreError) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


_ORDINARY = writes.Rows, writes.NewRun, queue.Claim, intake.Drain


def _is_ordinary(work: list[Work], calls: list[_Call]) -> bool:
    return all(type(each.work) in _ORDINARY for each in calls) and all(
        type(each) is writes.Rows or (type(each) is Write and each.is_ordinary) for each in work
    )


def _make(calls: list[_Call], db: Connection) -> list[Any]:
    """New runs that follow each other share their statements."""
    results: list[Any] = []
    for kind, group in groupby((call.work for call in calls), type):
        works: list[Any] = [*group]
        results += writes.add_runs(db, works) if kind is writes.NewRun else (w(db) for w in works)
    return results


class Handlers(NamedTuple):
    on_change: Callable[[], None]
    on_reconnect: Callable[[], None]
    on_enqueued: Callable[[], None]
    let_go: Callable[[bool], None]
    """Of all runs, as the lease has lapsed. It is told whether that is lost."""
    answer_for: Callable[[list[tuple[Work, WriteRefused]]], Awaitable[None]]


class StoreJournal:
    def __init__(self, shared: Shared, store: Store, writer: Writer, handlers: Handlers) -> None:
        self.store, self.writer = store, writer
        self._shared, self._handlers, self.on_change = shared, handlers, handlers.on_change
        self.on_enqueued = handlers.on_enqueued
        self.term = 0
        """Grows each time that the lease is lost, and with it what was not committed."""
        self.has_lapsed = self.is_out_of_reach = False
        self.leases = Leases(self)
        self.error: StoreError | None = None
        """Why the store cannot be written, while that lasts."""
        self.log_rows: deque[tuple[Any, ...]] = deque()
        self.log_backlog = 0
        """Characters of logs that wait to be written."""
        self._loop = shared.loop
        self._context = Context()
        self._changed: dict[Try | tuple[int, str, int], Instance] = {}
        """One for each row: by its try, or else by its place, which a cleared instance hands on."""
        self._eventful: set[Bus] = set()
        self._items: list[tuple[Any, ...]] = []
        self._cached: dict[str, tuple[Any, ...]] = {}
        self._runs: dict[int, tuple[Any, ...]] = {}
        self._rare: dict[str, dict[int, tuple[Any, ...]]] = {}
        """More rows, by their statements."""
        self._graphs: dict[str, Write] = {}
        self._released_runs: list[tuple[int]] = []
        self._onlookers: set[asyncio.Future[None]] = set()
        self.pending: list[Work] = []
        """The writes of the next commit."""
        self._calls: list[_Call] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._released: deque[asyncio.Future[None]] = deque()
        self._is_due = self._is_writing = self._is_closed = False
        self._open_batches = 0

    @property
    def is_failing(self) -> bool:
        """Waiting for a commit is no use. A database may be away for as long as the lease lasts."""
        return self.has_lapsed or self._is_closed or bool(self.error and not self.is_out_of_reach)

    def start(self) -> None:
        self.writer.start(self, self.store.mirror.refresh)
        if self.store.database.is_shared:
            self.on_doubt()  # Its first commit takes its lease.

    def note(self, instance: Instance) -> None:
        key = instance.last_try or (
            instance.graph.bus.key,
            instance.node.task_id,
            instance.map_index,
        )
        self._changed[key] = instance
        if not self._is_due:
            self.schedule()

    def note_unbegun(self, instance: Instance, record: Try) -> None:
        record.wait, record.awaits_commit = Wait(pauses=0), False
        self.note(instance)
        self.gather()

    def note_events(self, bus: Bus) -> None:
        self._eventful.add(bus)
        self.schedule()

    def note_item(self, bus: Bus, feed: str, number: int, data: bytes) -> None:
        self._items.append((bus.key, feed, number, data))
        self.note_events(bus)

    def note_batch(self, bus: Bus, feed: str, number: int, indexes: list[int]) -> None:
        self.note_item(bus, feed, number, msgpack.encode(indexes))

    def drop_items(self, bus: Bus, feed: str) -> None:
        self.write(partial(writes.drop_items, run=bus.key, feed=feed), Owner(bus.key))

    def note_cached(self, key: str, row: tuple[Any, ...]) -> None:
        """Just after its task's success."""
        self._cached[key] = row

    def note_run(self, run: RunState) -> None:
        self._runs[run.bus.key] = row_of_run(run)
        self.note_events(run.bus)

    def note_release(self, bus: Bus) -> None:
        """The run is to have no owner."""
        self._released_runs.append((bus.key,))
        self.note_events(bus)

    def note_dag(self, run_key: int, dag: DAG) -> None:
        hash, data = snapshot_of(dag)
        put = partial(writes.put_graph, hash=hash, data=data)
        self._graphs[hash] = Write(put, Owner(run_key), is_ordinary=True)
        self._note_row(writes.GRAPHS_OF_RUNS, (run_key, hash, dag.version or ""))

    def note_inputs(self, run_key: int, data: bytes) -> None:
        self._note_row(writes.INPUTS, (run_key, data))

    def note_parking(
        self, bus: Bus, wake_at: float | None, seen: tuple[int, int], awaits_people: bool
    ) -> None:
        """seen: the ids of the last signal and the last message that the engine has seen."""
        self._note_row(writes.PARK, (bus.key, wake_at, *seen, awaits_people))
        self.note_release(bus)

    def _note_row(self, sql: str, row: tuple[Any, ...]) -> None:
        """It takes the place of any earlier one of its run."""
        self._rare.setdefault(sql, {})[row[0]] = row
        self.schedule()

    def update_run(self, run_key: int, **columns: Any) -> None:
        self.write(partial(writes.update_run, run=run_key, **columns), Owner(run_key))

    @contextmanager
    def batch(self) -> Iterator[None]:
        self.gather()
        self._open_batches += 1
        try:
            yield
        finally:
            self._open_batches -= 1
            self.schedule()

    def submit(self, work: Work, then: Callable[[], None]) -> None:
        """`write`, from any thread. `then` is called on the loop once that is on disk."""

        def on_loop() -> None:
            self.write(work, owner)
            self.committed().add_done_callback(lambda _: then())

        owner = None
        if isinstance(backend := current_try.get(), LocalBackend) and backend.log_source[0]:
            owner, backend.depends_on_state = Owner(*backend.log_source), True
        on_loop() if asyncio._get_running_loop() is self._loop else self.from_any_thread(on_loop)

    def write(self, work: Work, owner: Owner | None = None) -> None:
        """In order with the instances' changes, and again after an outage until it is kept."""
        self.gather()
        self.pending.append(Write(work, owner))
        self.schedule()

    def drop_members(self, fan: Instance, first_index: int) -> None:
        key, task_id = fan.graph.bus.key, fan.node.task_id
        self.write(lambda db: writes.drop_instances(db, key, task_id, first_index), Owner(key))

    async def pack_wait(self, pauses: int, pause: Pause, now: float) -> Wait | None:
        return await without_blocking(waits.as_stored, self.store, pauses, pause, now)

    async def unpack_wait(self, wait: Wait, now: float) -> TaskDeferred:
        return await to_thread(partial(waits.as_deferral, self.store, wait, now))

    def open_log(self, source: LogSource) -> LogSaver:
        return LogSaver(self, source)

    def round_trip(self, key: str, value: Any, others: Mapping[str, bytes]) -> tuple[bytes, Any]:
        check_key(key)
        data, twin = self.store.codec.encode(value)
        if len(data) > 10_000 and sum(map(len, others.values())) + len(data) > _MOST_FOR_A_TRY:
            raise UnserializableValue(
                f"A store keeps up to {_MOST_FOR_A_TRY:,} bytes of XComs for a try."
            )
        return data, twin

    def committed(self) -> asyncio.Future[None]:
        waiter = self._loop.create_future()
        self._waiters.append(waiter)
        if not self._is_due:
            self.schedule()
        return waiter

    async def settled(self) -> None:
        if not self._is_closed:
            self._onlookers.add(waiter := self.committed())
            waiter.add_done_callback(self._onlookers.discard)
            await waiter

    async def call(self, work: Callable[[Connection], T | writes.Later]) -> T:
        """Run it once in the next commit. Raises `StoreError` if that fails."""
        if self.has_lapsed and self.is_out_of_reach:
            raise StoreError(str(self.error))
        self._calls.append(_Call(work, answer := self._loop.create_future()))
        self.schedule()
        result: T = await answer
        return result

    def schedule(self) -> None:
        if not self._is_due:
            self._is_due = True
            if not self._is_writing:
                self._loop.call_soon(self._flush, context=self._context)

    def from_any_thread(self, callback: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *args, context=self._context)

    def add_log(self, row: tuple[Any, ...]) -> None:
        """From any thread."""
        self.log_backlog += len(row[-1])
        self.log_rows.append(row)
        if len(self.log_rows) == 1 or not self._is_due:
            self.from_any_thread(self.schedule)

    def gather(self) -> None:
        if self._rare:
            self.pending += self._graphs.values()
            self.pending += [writes.Rows(sql, [*rows.values()]) for sql, rows in self._rare.items()]
            self._graphs, self._rare = {}, {}
        if (changed := self._changed) or self._eventful:
            events: list[tuple[int, int, bytes]] = []
            silent = []
            for bus in self._eventful.union([each.graph.bus for each in changed.values()]):
                if bus.saved == bus.count:
                    silent.append((bus.key,))
                events += event_rows(bus.key, bus.history[bus.saved - bus.earlier :])
                bus.saved = bus.count
            tries = [
                row_of(each, key if type(key) is Try else None) for key, each in changed.items()
            ]
            for sql, rows in (
                (writes.TRIES, tries),
                (writes.ITEMS, self._items),
                (writes.CACHE, list(self._cached.values())),
                (writes.EVENTS, events),
                (writes.RUNS, list(self._runs.values())),
                (writes.TOUCH, silent),
                (writes.RELEASE, self._released_runs),
            ):
                if rows:
                    self.pending.append(writes.Rows(sql, rows))
            self._changed, self._eventful, self._runs, self._released_runs = {}, set(), {}, []
            self._items, self._cached = [], {}
        if self.log_rows:
            lines = [self.log_rows.popleft() for _ in range(len(self.log_rows))]
            self.pending.append(writes.Rows(writes.LOGS, lines))

    def _flush(self) -> None:
        if self._is_closed:
            return
        self._is_due = False
        self.gather()
        if self._open_batches:
            return
        work, calls, waiters, backlog = self.pending, self._calls, self._waiters, self.log_backlog
        self.pending, self._calls, self._waiters = [], [], []
        asks = self.leases.asks()
        if not (work or calls or asks or self.error):  # Only a commit tells that an error is past.
            self._release(waiters)
            return

        def commit(db: Connection) -> tuple[list[Any], list[Any]]:
            for write in work:
                write(db)
            return calls and _make(calls, db), asks and [ask.make(db) for ask in asks]

        def done(results: Any, error: StoreError | None) -> None:
            if error:
                self._waiters[:0], self._is_due = waiters, True
                return self._on_failure(work, calls, error)
            for call, result in zip(calls, results[0], strict=True):
                if not call.answer.done():
                    call.answer.set_result(result.get() if type(result) is writes.Later else result)
            self._report(None)
            self.log_backlog = max(self.log_backlog - backlog, 0)
            if asks:
                self.leases.grant(asks, results[1])
            self._release(waiters)
            self.has_lapsed = False
            return self._go_on()

        self._is_writing = True
        is_ordinary = self.store.database.is_shared and not asks and _is_ordinary(work, calls)
        self.writer.submit(commit, done, is_ordinary)

    def _on_failure(self, work: list[Work], calls: list[_Call], error: StoreError) -> None:
        if isinstance(error, LeaseLost):
            self._calls[:0] = calls
            self._start_over(error)
        elif isinstance(error, WriteRefused):
            self._shared.in_background(self._sort_out(work, calls, error), "A write to the store")
        else:
            for call in calls:
                call.fail(error)
            self._report(error)
            self.pending[:0] = work
            self._loop.call_later(RETRY_WAIT, self._go_on, context=self._context)

    async def _sort_out(self, work: list[Work], calls: list[_Call], error: WriteRefused) -> None:
        commit: list[Work] = [*work, *calls]
        try:
            sorting = partial(sort_out, self.store.database, commit)
            accepted, refused = await self._shared.threads.run(sorting)
            if len(accepted) == len(commit) and not refused:
                raise StoreError(f"The store {self.store} cannot be written: {error.__cause__}")
        except StoreError as outage:
            return self._on_failure(work, calls, StoreError(str(outage)))
        self._calls[:0] = [each for each in accepted if isinstance(each, _Call)]
        self.pending[:0] = [each for each in accepted if not isinstance(each, _Call)]
        for each, refusal in refused:
            if isinstance(each, _Call):
                each.fail(refusal)
        try:
            await self._handlers.answer_for([p for p in refused if not isinstance(p[0], _Call)])
        finally:
            self._go_on()
        return None

    def _go_on(self) -> None:
        self._is_writing = False
        if self._is_due:
            self._loop.call_soon(self._flush, context=self._context)

    def on_reconnect(self) -> None:
        self.on_doubt()
        self.committed().add_done_callback(lambda _: self._handlers.on_reconnect())

    def on_doubt(self) -> None:
        self.write(lambda db: None)

    def on_lapse(self) -> None:
        """What has happened so far is still committed, unless others have taken its runs."""
        logger.error(
            "The engine could not renew its lease on %s, so it stops its tries.", self.store
        )
        self.has_lapsed = True
        self._stand_back(is_lost=False)
        if self.is_out_of_reach:
            calls, self._calls = self._calls, []
            for call in calls:
                call.fail(StoreError(str(self.error)))

    def _stand_back(self, *, is_lost: bool) -> None:
        self.leases.forfeit()
        self._handlers.let_go(is_lost)
        self.on_doubt()
        self.on_change()
        self.committed().add_done_callback(lambda _: self.on_change())

    def _start_over(self, error: LeaseLost) -> None:
        """All that it has not committed is dropped, as by a crash."""
        logger.error("%s", error)
        self.term += 1
        self._stand_back(is_lost=True)
        self.gather()
        self.pending, self.log_backlog = [], 0
        self.on_doubt()
        self._go_on()

    def on_trouble(self, error: StoreError | None) -> None:
        self.is_out_of_reach = error is not None
        self._report(error)

    def _report(self, error: StoreError | None) -> None:
        if error and not self.error:
            logger.error("%s No new try starts, and results wait in memory.", error)
        elif self.error and not error:
            logger.warning("The store %s can be written again.", self.store)
            self.is_out_of_reach = False
            self._loop.call_soon(self.on_change, context=self._context)
        self.error = error

    def _release(self, waiters: list[asyncio.Future[None]]) -> None:
        """A few in each pass, so that the host's loop keeps its turn."""
        was_idle = not self._released
        self._released += waiters
        if was_idle:
            self._release_some()

    def _release_some(self) -> None:
        released = self._released
        for _ in range(min(AT_ONCE, len(released))):
            if not (waiter := released.popleft()).done():
                waiter.set_result(None)
        if released:
            self._loop.call_soon(self._release_some, context=self._context)

    async def close(self, timeout: float) -> None:
        self.leases.close()
        try:
            _, unwritten = await asyncio.wait([self.committed()], timeout=timeout)
            if unwritten:
                cause = self.error or "the store does not answer."
                logger.error("The engine closed before its last changes were stored: %s", cause)
        finally:
            self._is_closed = True
            for call in self._calls:
                call.answer.cancel()
            self._release(list(self._onlookers))
            self.writer.close()
        await asyncio.wait([self.writer.stopped], timeout=0.1 if unwritten else timeout)

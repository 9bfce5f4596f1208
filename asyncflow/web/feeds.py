"""What open pages are told as things change. The cost follows time, not the number of events."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import ExitStack, suppress
from itertools import islice
from time import perf_counter, time
from typing import Any, NamedTuple
from zlib import crc32

from asyncflow.core.errors import AsyncflowError
from asyncflow.engine.api import overview
from asyncflow.engine.api.internals import Internals
from asyncflow.engine.api.records import LogPage, TryRecord
from asyncflow.engine.api.run import Run
from asyncflow.engine.subscribers import Subscribers, TryOutput
from asyncflow.web.responses import as_json

_SHORTEST_PAUSE, _IDLE_POLL = 0.1, 2
_PAUSE_PER_WORK, _PAUSE_PER_READER = 50, 0.02


async def _wait_for_change(
    is_unchanged: Callable[[], bool],
    runs: Iterable[Run],
    sources: Iterable[Subscribers[Any]],
    *others: Any,
) -> None:
    """Until a run has an event, a source has something to say, or one of `others` has ended."""

    async def missed_a_change() -> None:
        """Catches a change that came while the other listeners were starting. It starts last."""
        if is_unchanged():
            await asyncio.Future()

    told = asyncio.Event()
    awaited = (told.wait(), *map(overview.next_event, runs), *others, missed_a_change())
    waits = [asyncio.Task(each, loop=asyncio.get_running_loop()) for each in awaited]
    with ExitStack() as exits:
        for source in sources:
            exits.callback(source.add(lambda _: told.set()))
        for wait in waits:
            exits.callback(wait.cancel)
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)


class Frame(NamedTuple):
    """A run at one moment. All pages share it, and one that has missed a frame gets the whole."""

    number: int
    run: dict[str, Any]
    tasks: dict[str, overview.Standing]
    changes: str

    def whole(self) -> str:
        return as_json({"run": self.run, "tasks": self.tasks})

    @classmethod
    def of(cls, run: Run, last: Frame | None = None) -> Frame:
        shape = crc32("\0".join(sorted(run.dag.task_dict)).encode(errors="replace"))
        head = {"state": run.state, "reason": run.reason, "shape": shape}
        tasks = overview.standings(run)
        if last is None:
            return cls(0, head, tasks, "")
        changed = {name: now for name, now in tasks.items() if last.tasks.get(name) != now}
        return cls(last.number + 1, head, tasks, as_json({"run": head, "tasks": changed}))


class _RunFeed:
    def __init__(self, internals: Internals, run: Run) -> None:
        self.frame, self._seen = Frame.of(run), overview.progress_of(run)
        self.readers = 0
        self.renewed = asyncio.Event()
        self.task = internals.in_background(self._follow(internals, run))
        self.task.add_done_callback(lambda _: self.renewed.set())

    async def _follow(self, internals: Internals, run: Run) -> None:
        def is_unchanged() -> bool:
            return overview.progress_of(run) == self._seen

        with suppress(AsyncflowError):  # It has been pruned, or the engine has closed.
            while True:
                while is_unchanged():
                    await _wait_for_change(is_unchanged, [run], [internals.topics.store_changes])
                    await run.refresh()
                began = perf_counter()
                self.frame, self._seen = Frame.of(run, self.frame), overview.progress_of(run)
                self.renewed.set()
                self.renewed = asyncio.Event()
                work = (perf_counter() - began) * _PAUSE_PER_WORK
                await asyncio.sleep(max(_SHORTEST_PAUSE, work + self.readers * _PAUSE_PER_READER))
                await run.refresh()


class Feeds:
    def __init__(self, internals: Internals, is_healthy: Callable[[], bool]) -> None:
        self._internals, self._is_healthy = internals, is_healthy
        self._of_runs: dict[Run, _RunFeed] = {}
        self._version = int(time() * 1000)  # So that a page notices a restart.
        self._changes: Subscribers[None] = Subscribers()
        topics = internals.topics
        for source in (
            topics.run_changes,
            topics.store_changes,
            topics.dag_changes,
            topics.asset_updates,
        ):
            source.add(self.note_change)

    def note_change(self, _: object = None) -> None:
        self._version += 1
        if self._changes.callbacks:
            self._changes.notify(None)

    async def frames(self, run: Run) -> AsyncIterator[str]:
        feed = self._of_runs.get(run)
        if feed is None or feed.task.done():
            feed = self._of_runs[run] = _RunFeed(self._internals, run)
        feed.readers += 1
        try:
            sent = -2
            while not feed.task.done():
                if (frame := feed.frame).number == sent:
                    await feed.renewed.wait()
                else:
                    yield frame.changes if frame.number == sent + 1 else frame.whole()
                    sent = frame.number
        finally:
            feed.readers -= 1
            if not feed.readers:
                feed.task.cancel()
                if self._of_runs.get(run) is feed:
                    del self._of_runs[run]

    def _active(self, dag_id: str | None) -> list[Run]:
        newest_first = reversed(self._internals.active_runs(dag_id)) if dag_id else iter(())
        return list(islice(newest_first, 25))

    def version(self, dag_id: str | None = None) -> str:
        """It changes with any run's state, and with the states of this DAG's tasks.

        Following the tasks of all DAGs would slow them, so without one it goes by time.
        """
        base = f"{self._version}{'' if self._is_healthy() else '!'}"
        if dag_id is None:
            return f"{base}-{0 if self._internals.is_idle else int(time() / _IDLE_POLL)}"
        events = sum(overview.progress_of(run).events for run in self._active(dag_id))
        return f"{base}-{events}"

    async def versions(self, dag_id: str | None, known: str) -> AsyncIterator[str]:
        def is_known() -> bool:
            return self.version(dag_id) == known

        while self._internals.is_open:
            if is_known():
                await _wait_for_change(
                    is_known, self._active(dag_id), [self._changes], asyncio.sleep(_IDLE_POLL)
                )
            else:
                yield (known := self.version(dag_id))
            await asyncio.sleep(5 * _SHORTEST_PAUSE)

    async def log(
        self, run: Run, task_id: str, index: int, record: TryRecord, after: int
    ) -> AsyncIterator[LogPage]:
        """Until the try has ended. A log that outruns its reader skips to its end."""
        internals, number, loop = self._internals, record.number, asyncio.get_running_loop()
        wanted, written = (run.dag_id, run.run_id, task_id, index), asyncio.Event()

        def is_unchanged() -> bool:
            return overview.progress_of(run) == seen

        def on_output(output: TryOutput) -> None:
            if output[:4] == wanted and not written.is_set():
                loop.call_soon_threadsafe(written.set)

        with ExitStack() as exits:
            exits.callback(internals.topics.output.add(on_output))
            while internals.is_open:
                written.clear()
                seen = overview.progress_of(run)
                tries = (await overview.instance(run, task_id, index)).tries
                record = next((each for each in tries if each.number == number), record)
                if (found := await record.log_page(after=after)).entries:
                    yield found
                    after = found.last
                if record.ended:
                    return
                await _wait_for_change(is_unchanged, [run], [self._changes], written.wait())
                await asyncio.sleep(2 * _SHORTEST_PAUSE)

"""`AsyncClient` and its runs, for code that has no event loop. Any thread may use them."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from asyncflow.core.errors import EngineClosed
from asyncflow.core.events import Event
from asyncflow.core.states import DagRunState, TaskInstanceState
from asyncflow.engine.api.client import AsyncClient
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.api.run import Run
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.run_options import StartAt

if TYPE_CHECKING:
    from asyncflow.store.store import HasIds, RunSummary

T = TypeVar("T")


class _Loop:
    """An event loop in a thread of its own."""

    def __init__(self) -> None:
        self._loop, self._pid = asyncio.new_event_loop(), os.getpid()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="asyncflow-client", daemon=True
        )
        self._lock, self._is_open = threading.Lock(), True
        self._calls: set[asyncio.Task[Any] | None] = set()
        self._thread.start()

    @property
    def is_open(self) -> bool:
        return self._is_open

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        async def work() -> T:
            self._calls.add(task := asyncio.current_task())
            try:
                return await function()
            finally:
                self._calls.remove(task)

        if self._pid != os.getpid():
            raise EngineClosed("This client was opened before a fork. Open one in each process.")
        with self._lock:
            if not self._is_open:
                raise EngineClosed("The client has been closed.")
            future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def close(self) -> None:
        async def finish() -> None:
            if calls := [each for each in self._calls if each]:
                for late in (await asyncio.wait(calls, timeout=1))[1]:
                    late.cancel()
                await asyncio.wait(calls)
            await self._loop.shutdown_asyncgens()
            await self._loop.shutdown_default_executor()

        with self._lock:
            self._is_open = False
        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class ClientRun:
    """A stored run. What it says of its state is read from the store each time."""

    def __init__(self, run: Run, loop: _Loop) -> None:
        self._run, self._loop = run, loop
        self.dag_id, self.run_id = run.dag_id, run.run_id
        self.labels, self.tenant = run.labels, run.tenant

    def _read(self, question: Callable[[Run], T]) -> T:
        """Once its client has closed, as it last stood."""

        async def read() -> T:
            await self._run.refresh()
            return await without_blocking(question, self._run)

        return self._loop.call(read) if self._loop.is_open else question(self._run)

    @property
    def state(self) -> DagRunState:
        return self._read(lambda run: run.state)

    @property
    def reason(self) -> str:
        """Why it is queued, has failed or is held, if so."""
        return self._read(lambda run: run.reason)

    @property
    def was_cancelled(self) -> bool:
        return self._read(lambda run: run.was_cancelled)

    @property
    def states(self) -> dict[str, TaskInstanceState | None]:
        return self._read(lambda run: run.states)

    def result(self, task_id: str | None = None) -> Any:
        """What a task returned, or `NoResult`. It does not wait."""
        return self._read(lambda run: run.result(task_id))

    @overload
    def wait(self, *, timeout: timedelta | float | None = None) -> Self: ...
    @overload
    def wait(self, task_id: str, *, timeout: timedelta | float | None = None) -> Any: ...
    def wait(self, task_id: str | None = None, *, timeout: timedelta | float | None = None) -> Any:
        """Until it has ended, or until that task has, whose result it then gives."""
        if task_id is not None:
            return self._loop.call(lambda: self._run.wait(task_id, timeout=timeout))
        self._loop.call(lambda: self._run.wait(timeout=timeout))
        return self

    def events(self, after: int | str | None = None) -> Iterator[Event]:
        """From its start, or from after that number, to its end."""
        events = self._run.events(after)
        while event := self._loop.call(lambda: anext(events, None)):
            yield event

    def cancel(self) -> Self:
        self._loop.call(self._run.cancel)
        return self

    def retry(self) -> list[InstanceRecord]:
        return self._loop.call(self._run.retry)

    def __repr__(self) -> str:
        return repr(self._run)


class Client:
    """Use it as `with Client(store) as client`. Its methods are those of `AsyncClient`."""

    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._client = AsyncClient(store)
        self._own_loop: _Loop | None = None

    def __enter__(self) -> Self:
        loop = _Loop()
        try:
            loop.call(self._client.__aenter__)
        except BaseException:
            loop.close()
            raise
        self._own_loop = loop
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self._loop.call(self._client.__aexit__)
        finally:
            self._loop.close()

    @property
    def _loop(self) -> _Loop:
        if self._own_loop is None:
            raise EngineClosed("A client works only inside its `with` block.")
        return self._own_loop

    def enqueue(
        self,
        dag_id: str,
        *,
        input: Any = None,
        conf: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        logical_date: datetime | str | None = None,
        labels: Mapping[str, str] | None = None,
        start_at: StartAt | None = None,
        tenant: str | None = None,
        timeout: timedelta | float | None = None,
    ) -> ClientRun:
        """Store a run for whichever engine has that DAG. A known `run_id` gives that run."""
        run = self._loop.call(
            lambda: self._client.enqueue(
                dag_id,
                input=input,
                conf=conf,
                run_id=run_id,
                logical_date=logical_date,
                labels=labels,
                start_at=start_at,
                tenant=tenant,
                timeout=timeout,
            )
        )
        return ClientRun(run, self._loop)

    def get_run(self, dag_id: str, run_id: str) -> ClientRun:
        """Raises `RunNotFound`."""
        return ClientRun(self._loop.call(lambda: self._client.get_run(dag_id, run_id)), self._loop)

    def list_runs(
        self,
        dag_id: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        state: str | None = None,
        limit: int = 20,
        before: HasIds | None = None,
    ) -> list[RunSummary]:
        """The newest first. `before` is the last run of the page before."""
        return self._loop.call(
            lambda: self._client.list_runs(
                dag_id, labels=labels, state=state, limit=limit, before=before
            )
        )

    def signal(
        self, dag_id: str, run_id: str, name: str, value: Any = None, *, map_index: int = -1
    ) -> bool:
        """As `Engine.signal`."""
        return self._loop.call(
            lambda: self._client.signal(dag_id, run_id, name, value, map_index=map_index)
        )

    def send(
        self, dag_id: str, run_id: str, name: str, value: Any = None, *, key: str | None = None
    ) -> bool:
        """As `Engine.send`."""
        return self._loop.call(lambda: self._client.send(dag_id, run_id, name, value, key=key))

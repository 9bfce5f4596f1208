"""Calling the methods of a try that is in the engine."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

from asyncflow.core.errors import AsyncflowError
from asyncflow.executors.link import Frame, Kind
from asyncflow.executors.wire import Wire, loads
from asyncflow.runtime.vault import CONNECTION_PREFIX, VARIABLE_PREFIX, Vault
from asyncflow.worker.children import FOR_CHILDREN, ask_worker
from asyncflow.worker.link import EngineLink

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG


class Caller:
    """For one segment. A path such as "vault.get_variable" starts at the engine's `Backend`."""

    def __init__(self, link: EngineLink) -> None:
        self._link = link
        self.wire = Wire()
        self.is_on_kill = False
        """Its calls are answered though the try has been stopped."""
        self.interruption: BaseException | None = None
        self.is_over = False

    def __reduce__(self) -> NoReturn:
        raise TypeError("a task's context belongs to its try")

    @property
    def is_forked(self) -> bool:
        return self._link.is_inherited

    def call(self, path: str, *args: Any, **kwargs: Any) -> Any:
        if self.is_forked and path.startswith(FOR_CHILDREN):
            return ask_worker(path, *args)
        return _value_of(self._ask(path, args, kwargs).result())

    async def acall(self, path: str, *args: Any, **kwargs: Any) -> Any:
        return _value_of(await asyncio.wrap_future(self._ask(path, args, kwargs)))

    def tell(self, path: str, *args: Any) -> bool:
        """Without waiting. Returns false if the try is over."""
        if self.is_forked:
            return False
        data = self.wire.dumps((path, args, {}, self.is_on_kill))
        self._link.await_output()
        with self._link.lock:
            if not self.is_over:
                self._link.send(Frame(Kind.CALL, 0, data))
            return not self.is_over

    def end(self, data: bytes, is_spent: bool) -> None:
        with self._link.lock:
            self.is_over = True
            self._link.give_up_on_replies(_too_late())
            self._link.send(Frame(Kind.ENDED, is_spent, data))

    def _ask(self, path: str, args: Any, kwargs: Any) -> Future[Frame]:
        if self.is_forked:
            raise AsyncflowError(
                "A process that a task has forked can use only Variables and Connections."
            )
        if self.interruption:
            raise type(self.interruption)(*self.interruption.args)
        data = self.wire.dumps((path, args, kwargs, self.is_on_kill))
        with self._link.lock:
            if self.is_over:
                raise _too_late()
            return self._link.ask(data)


def _too_late() -> AsyncflowError:
    return AsyncflowError("The try is over, so it can no longer reach the engine.")


def _value_of(reply: Frame) -> Any:
    if reply.kind == Kind.RAISE:
        raise loads(reply.data)
    return loads(reply.data)


class Proxy:
    """An object of the engine's, whose methods can be called from here."""

    def __init__(self, call: Callable[..., Any], path: str) -> None:
        self._call, self._path = call, path

    def __getattr__(self, name: str) -> Proxy:
        if name.startswith("_"):
            raise AttributeError(name)
        return Proxy(self._call, f"{self._path}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._path, *args, **kwargs)


class RemoteVault(Vault):
    """The Variables that are `given` come first, then the environment, then the engine's."""

    def __init__(
        self, call: Callable[..., Any], given: Mapping[str, str | None] | None = None
    ) -> None:
        self._engines, self._given = Proxy(call, "vault"), given or {}

    def get_variable(self, key: str) -> Any:
        if key in self._given:
            return self._given[key]
        text = os.environ.get(VARIABLE_PREFIX + key.upper())
        return self._engines.get_variable(key) if text is None else text

    def set_variable(self, key: str, text: str) -> None:
        self._engines.set_variable(key, text)

    def delete_variable(self, key: str) -> None:
        self._engines.delete_variable(key)

    def get_connection(self, conn_id: str) -> Any:
        text = os.environ.get(CONNECTION_PREFIX + conn_id.upper())
        return self._engines.get_connection(conn_id) if text is None else text


class RemoteRuns(Proxy):
    """`OtherRuns`. The DAGs that it gives are outlines."""

    def __init__(self, caller: Caller) -> None:
        super().__init__(caller.call, "other_runs")
        self._caller = caller
        self.run_again = Proxy(caller.acall, "other_runs.run_again")
        self.wait = Proxy(caller.acall, "other_runs.wait")
        self.dag = Proxy(caller.call, "remote.dag")

    def watch(
        self, dag_id: str, logical_dates: Iterable[datetime], task_ids: Iterable[str | None]
    ) -> None:
        self._call("other_runs.watch", dag_id, list(logical_dates), list(task_ids))

    async def start(self, dag: DAG, **options: Mapping[str, Any]) -> Any:
        return await self._caller.acall("remote.start", dag.dag_id, options)

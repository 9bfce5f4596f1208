"""The executor "isolated": a new process for each try, of which the next is kept ready.

A child is forked from a server that has made its file's imports of installed packages. Files that
import the same packages share a server. No others do, as a package may read the environment as it
is imported, which such a file may have been about to set.
"""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import Collection, Sequence
from contextvars import Context
from functools import lru_cache
from time import monotonic
from types import FunctionType, ModuleType

from asyncflow.executors.forking import ForkServer, ServerLost
from asyncflow.executors.processes import EXIT_WAIT, Started, WorkerProcess, Workers, start_python
from asyncflow.runtime.environment import own_setting
from asyncflow.runtime.project_files import is_of_a_library

_MOST_SOURCES = 8
_IDLE_LIFE = 600.0
_ALWAYS_THERE = frozenset({"airflow", "asyncflow", "pendulum"})
CAN_FORK = sys.platform != "darwin"  # Its system libraries crash in a forked child.


@lru_cache(maxsize=256)
def imports_of(module: str) -> list[str]:
    """For code that no load has watched: the installed modules among that one and its globals."""
    names = [module]
    for value in list(getattr(sys.modules.get(module), "__dict__", {}).values()):
        if type(value) is ModuleType:
            names.append(value.__name__)
        elif issubclass(type(value), type | FunctionType):
            names.append(value.__module__)
    return [name for name in dict.fromkeys(names) if name != "__main__" and _is_installed(name)]


def _is_installed(module: str) -> bool:
    found = sys.modules.get(module)
    return type(found) is ModuleType and is_of_a_library(found)


def _packages(imports: Collection[str]) -> frozenset[str]:
    """The third-party packages among these imports."""
    return frozenset(map(_package_of, imports)) - sys.stdlib_module_names - _ALWAYS_THERE


def _package_of(entry: str) -> str:
    module = entry.partition(":")[0]
    is_provider = module.startswith("airflow.providers.") and ".standard." not in f"{module}."
    return module if is_provider else module.partition(".")[0]


class _Source:
    """A fork server and a spare child, for the files that import one set of packages."""

    def __init__(self, workers: Workers, unsafe: set[str]) -> None:
        self._workers, self._unsafe = workers, unsafe
        self.setting = own_setting()
        self._imports: dict[str, None] = {}
        self._server: ForkServer | None = None
        self._spare: asyncio.Task[WorkerProcess] | None = None
        self._takers, self._is_closed = 0, False
        self.used_at = monotonic()

    async def take(self, imports: Collection[str]) -> WorkerProcess:
        self._imports |= dict.fromkeys(imports)
        self.used_at, self._takers = monotonic(), self._takers + 1
        child, self._spare = self._spare or self._begin(), None
        try:
            worker = await asyncio.shield(child)
        except asyncio.CancelledError:
            _drop(child)
            raise
        finally:
            self._takers -= 1
        self._spare = self._spare or self._begin()
        return worker if worker.is_alive else await self.take(())

    def _begin(self) -> asyncio.Task[WorkerProcess]:
        async def begin() -> WorkerProcess:
            try:
                worker = await self._workers.start(self._start, WorkerProcess.discard)
            except ServerLost:  # With new descriptors, as it may have forked before it was killed.
                if self._is_closed:
                    raise
                worker = await self._workers.start(self._start, WorkerProcess.discard)
            worker.refresh()
            return worker

        return asyncio.Task(begin(), context=Context())

    async def _start(self, descriptors: Sequence[int]) -> Started:
        while CAN_FORK:
            if self._server is None or self._server.is_lost:
                self._server = ForkServer(self._workers.guardian)
            try:
                safe = [each for each in self._imports if _package_of(each) not in self._unsafe]
                return await self._server.fork(safe, descriptors)
            except ServerLost as loss:
                if loss.importing is None or self._is_closed:
                    raise
                self._unsafe.add(_package_of(loss.importing))
        return start_python(["isolated", json.dumps([*self._imports])], descriptors)

    @property
    def is_idle(self) -> bool:
        return not self._takers and not (self._server and self._server.children > bool(self._spare))

    def close(self) -> asyncio.Future[int] | None:
        """Returns a future for its server's exit."""
        self._is_closed = True
        if self._spare:
            self._spare.cancel()
            _drop(self._spare)
        return self._server.close() if self._server else None


def _drop(child: asyncio.Task[WorkerProcess]) -> None:
    def discard(_: object) -> None:
        if not child.cancelled() and not child.exception():
            child.result().discard()

    child.add_done_callback(discard)


class IsolatedPool:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._sources: dict[frozenset[str] | None, _Source] = {}
        self._outdated: list[_Source] = []
        self._unsafe: set[str] = set()
        """The packages that a server has not survived, or that cannot cross a fork."""
        self._tidy_later()

    async def hire(self, imports: Collection[str], *, is_trial: bool = False) -> WorkerProcess:
        """Trial loads of files all share one server, as real loads share the engine's process."""
        key = None if is_trial else _packages(imports)
        if (source := self._sources.pop(key, None)) and source.setting != own_setting():
            self._outdated.append(source)
            source = None
        source = self._sources[key] = source or _Source(self._workers, self._unsafe)
        self._tidy(sparing=source)
        return await source.take(imports)

    def _tidy(self, sparing: _Source | None = None) -> None:
        for key, source in list(self._sources.items()):  # The least recently used first.
            is_old = source.used_at < monotonic() - _IDLE_LIFE
            if source is not sparing and (is_old or len(self._sources) > _MOST_SOURCES):
                self._outdated.append(self._sources.pop(key))
        for source in [each for each in self._outdated if each.is_idle]:
            self._outdated.remove(source)
            source.close()

    def _tidy_later(self) -> None:
        self._tidy()
        self._timer = asyncio.get_running_loop().call_later(_IDLE_LIFE / 10, self._tidy_later)

    async def close(self) -> None:
        self._timer.cancel()
        sources = *self._sources.values(), *self._outdated
        if ends := [end for source in sources if (end := source.close())]:
            await asyncio.wait(ends, timeout=EXIT_WAIT)

"""An engine's executors. Each is set up when a try first needs it."""

from __future__ import annotations

import os
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import ArgumentError, DefinitionError, needing_extra
from asyncflow.runtime.guardian import Guardian

if TYPE_CHECKING:
    from asyncflow.engine.program import Step
    from asyncflow.executors.dask import DaskPool
    from asyncflow.executors.isolated import IsolatedPool
    from asyncflow.executors.link import Worker
    from asyncflow.executors.processes import Workers
    from asyncflow.executors.threads import ThreadPool
    from asyncflow.executors.warm import WarmPool
    from asyncflow.graph.task import Task

SCHEDULER_SETTING = "DASK_SCHEDULER_ADDRESS"


def listening_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":") if text.rpartition(":")[2].isdecimal() else (text, "", "0")
    if host.strip("[]") in ("", "0.0.0.0", "::") or int(port) > 65535:
        raise ValueError("give this machine's address as workers see it, such as 10.0.0.5:7000.")
    return host.strip("[]"), int(port)


class Executors:
    def __init__(
        self,
        default: str | None,
        processes: int,
        dask: Any,
        dask_listen: tuple[str, int] | None,
        lease: float,
    ) -> None:
        self.default = default
        """Empty if none is named. With `None` every task runs in the engine's own process."""
        self.guardian = Guardian()
        self._size = processes
        self._scheduler = dask or os.environ.get(SCHEDULER_SETTING)
        if dask and not isinstance(dask, str) and not getattr(dask, "_asynchronous", False):
            raise ArgumentError("`dask` is a scheduler's address, or a Client(asynchronous=True).")
        self._listen, self._lease = dask_listen, lease
        self._workers: Workers | None = None
        self._warm: WarmPool | None = None
        self._isolated: IsolatedPool | None = None
        self._dask: DaskPool | None = None

    @property
    def are_in_use(self) -> bool:
        return bool(self._workers or self._dask)

    def require_dask(self, task: Task) -> None:
        from importlib.util import find_spec

        if not find_spec("distributed"):
            with needing_extra("dask"):
                import_module("distributed")
        if not self._scheduler:
            raise DefinitionError(
                f"`{task.task_id}` runs on Dask, and no scheduler is named. Give its address with "
                f"Engine(dask=...), --dask or {SCHEDULER_SETTING}.",
                task.dag.ids.locations.get(task.task_id),
            )

    def _own_workers(self, threads: ThreadPool) -> Workers:
        from asyncflow.executors.processes import Workers

        self._workers = self._workers or Workers(self.guardian, threads.run)
        return self._workers

    def isolated(self, threads: ThreadPool) -> IsolatedPool:
        from asyncflow.executors.isolated import IsolatedPool

        self._isolated = self._isolated or IsolatedPool(self._own_workers(threads))
        return self._isolated

    async def hire(self, threads: ThreadPool, name: str, step: Step, weight: int) -> Worker | None:
        if name == "isolated":
            from asyncflow.executors.isolated import imports_of

            pool, task = self.isolated(threads), step.task
            if environment := task.dag.environment:
                return await pool.hire(environment.imports)
            code = getattr(task, "python_callable", task.operator_class)
            return await pool.hire(imports_of(getattr(code, "__module__", "")))
        if name == "process":
            if self._warm is None:
                from asyncflow.executors.warm import WarmPool

                self._warm = WarmPool(self._own_workers(threads), self._size)
            return await self._warm.hire()
        if self._dask is None:  # Importing Dask would hold the loop for most of a second.
            dask = await threads.run(partial(import_module, "asyncflow.executors.dask"))
            self._dask = self._dask or dask.DaskPool(self._scheduler, self._listen, self._lease)
        return await self._dask.hire(
            step.task.task_id, step.task.queue, step.dask_resources, weight
        )

    async def close(self, threads: ThreadPool) -> None:
        async with AsyncExitStack() as exits:
            if self.guardian.is_running:
                exits.push_async_callback(threads.run, self.guardian.close)
            for part in self._dask, self._workers, self._isolated, self._warm:
                if part:
                    exits.push_async_callback(part.close)

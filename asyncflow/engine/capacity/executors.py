"""An engine's executors. Each is set up when a try first needs it."""

from __future__ import annotations

import os
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import ArgumentError, DefinitionError, needing_extra

if TYPE_CHECKING:
    from asyncflow.engine.program import Step
    from asyncflow.executors.dask import DaskPool
    from asyncflow.executors.link import Worker
    from asyncflow.executors.processes import ProcessPool
    from asyncflow.executors.threads import ThreadPool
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
        """With `None` every task runs in the engine's own process, whatever it asks for."""
        self._size = processes
        self._scheduler = dask or os.environ.get(SCHEDULER_SETTING)
        if dask and not isinstance(dask, str) and not getattr(dask, "_asynchronous", False):
            raise ArgumentError("`dask` is a scheduler's address, or a Client(asynchronous=True).")
        self._listen, self._lease = dask_listen, lease
        self._processes: ProcessPool | None = None
        self._dask: DaskPool | None = None

    @property
    def are_in_use(self) -> bool:
        return bool(self._processes or self._dask)

    def require_dask(self, task: Task) -> None:
        from importlib.util import find_spec

        if not find_spec("distributed"):
            with needing_extra("dask"):
                import_module("distributed")
        if not self._scheduler:
            raise DefinitionError(
                f"`{task.task_id}` runs on Dask, and no scheduler is named. Give its address with "
                f"Engine(dask=...), --dask or {SCHEDULER_SETTING}.",
                task.dag.ids.locations[task.task_id],
            )

    async def hire(self, threads: ThreadPool, step: Step, weight: int) -> Worker | None:
        if step.executor == "process":
            if self._processes is None:
                from asyncflow.executors.processes import ProcessPool

                self._processes = ProcessPool(self._size, threads.run)
            return await self._processes.hire()
        if self._dask is None:  # Importing Dask would hold the loop for most of a second.
            dask = await threads.run(partial(import_module, "asyncflow.executors.dask"))
            self._dask = self._dask or dask.DaskPool(self._scheduler, self._listen, self._lease)
        return await self._dask.hire(step.task.task_id, step.dask_resources, weight)

    async def close(self) -> None:
        try:
            if self._processes:
                await self._processes.close()
        finally:
            if self._dask:
                await self._dask.close()

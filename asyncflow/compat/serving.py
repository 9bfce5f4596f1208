"""Keeping a scheduler's DAGs in step with a folder."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine, Iterable
from pathlib import Path
from time import monotonic
from typing import Any, Self

from asyncflow.compat import finder
from asyncflow.compat.folders import dag_files, make_importable
from asyncflow.compat.imports import Load
from asyncflow.core.errors import DagLoadError, Location
from asyncflow.core.wording import listing
from asyncflow.engine.subscribers import logger
from asyncflow.graph.arguments import convert, positive_seconds
from asyncflow.graph.dag import DAG
from asyncflow.scheduler.scheduler import Scheduler
from asyncflow.scheduler.stored import described_in

_PATIENCE = 1.0
"""Seconds for which one file's load holds up the next."""


class DagFolder:
    """Gives a scheduler a folder's DAGs, and again as they change. Use it with `async with`.

    unpause: whether a DAG that is found for the first time is active, unless it says otherwise.
    load_timeout: seconds after which a file that is still loading counts as broken.
    max_age: seconds after which a file is loaded again before a run.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        path: str | os.PathLike[str],
        *,
        airflow_version: int | None = None,
        unpause: bool = False,
        load_timeout: float = 30,
        max_age: float = 30,
    ) -> None:
        self._scheduler, self._host = scheduler, scheduler.engine._host
        self._source = Path(os.path.realpath(path))
        if not self._source.exists():
            raise DagLoadError("There is no such file or folder.", Location(os.fspath(path)))
        self._folder = self._source if self._source.is_dir() else self._source.parent
        self._airflow_version, self._unpause = airflow_version, unpause
        self._load_timeout = convert("load_timeout", load_timeout, positive_seconds)
        self._max_age = max_age
        self.errors: dict[str, DagLoadError] = {}
        """By path, why files do not load."""
        self._texts: dict[Path, bytes] = {}
        self._loads: dict[Path, Load] = {}
        self._file_of: dict[str, Path] = {}
        self._loading: dict[Path, asyncio.Task[None]] = {}
        self._stale: set[Path] = set()
        self._one_at_a_time = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._stop = asyncio.Event()

    async def __aenter__(self) -> Self:
        finder.install()
        make_importable(self._folder)
        is_watching = asyncio.Event()
        watching = self._watching = self._host.in_background(self._watch(is_watching))
        watching.add_done_callback(lambda _: is_watching.set())
        await is_watching.wait()
        if watching.done():
            watching.result()
        self._unsubscribe = self._host.store_changes.add(self._on_store_change)
        self._host.refresh = self._refresh
        await self._scan(())
        async with self._one_at_a_time:  # Each file has now loaded, or has had its head start.
            pass
        self._start(self._forget_those_gone())
        return self

    async def __aexit__(self, *error: object) -> None:
        self._host.refresh = None
        self._unsubscribe()
        self._stop.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait([self._watching])

    def _start(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := self._host.in_background(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _watch(self, is_watching: asyncio.Event) -> None:
        from watchfiles import awatch

        def matters(change: object, path: str) -> bool:
            return "__pycache__" not in path and Path(path).suffix in ("", ".py")

        options: Any = {"stop_event": self._stop, "rust_timeout": 250, "yield_on_timeout": True}
        async for changes in awatch(self._folder, watch_filter=matters, **options):
            is_watching.set()
            if changes:
                await self._scan([Path(path) for _, path in changes])

    async def _scan(self, changed: Iterable[Path]) -> None:
        """A change may be that of a whole folder, a link or an ignore file, so all is compared."""
        texts, old = await self._host.in_thread(self._read_files), self._texts
        self._texts, paths = texts, set(changed)
        for file in old.keys() - texts.keys():
            self._drop(file, keeping=())
            self.errors.pop(str(file), None)
            self._loads.pop(file, None)
        for file, text in texts.items():
            load = self._loads.get(file)
            modules = [
                path
                for module in (load.modules if load else ())
                for path in (module, *module.parents)
            ]
            may_be_mended = (
                load and load.error and not load.has_hung and any(p.suffix for p in paths)
            )
            if text != old.get(file) or paths.intersection(modules) or may_be_mended:
                self._reload(file)
        await asyncio.sleep(0)

    def _read_files(self) -> dict[Path, bytes]:
        files = dag_files(self._folder)
        return {file: text for file, text in files if self._source in (file, self._folder)}

    def _on_store_change(self, _: None) -> None:
        loads = [load for load in self._loads.values() if load.variables]
        now = {key: self._host.vault.get_variable(key) for load in loads for key in load.variables}
        for load in loads:
            if load.file not in self._loading and not load.variables.items() <= now.items():
                self._reload(load.file)

    async def _refresh(self, dag_id: str) -> None:
        file = self._file_of.get(dag_id)
        if file and (
            file in self._loading or monotonic() - self._loads[file].began > self._max_age
        ):
            await asyncio.wait([self._loading.get(file) or self._reload(file)])

    def _reload(self, file: Path) -> asyncio.Task[None]:
        self._stale.add(file)
        if file not in self._loading:
            self._loading[file] = self._start(self._keep_loading(file))
        return self._loading[file]

    async def _keep_loading(self, file: Path) -> None:
        try:
            while file in self._stale:
                await self._load(file)
        finally:
            del self._loading[file]
        self._on_store_change(None)

    async def _load(self, file: Path) -> None:
        async with self._one_at_a_time:
            self._stale.discard(file)
            load = Load(file, self._folder, self._airflow_version, self._host.vault)
            await asyncio.wait([load.ended], timeout=min(_PATIENCE, self._load_timeout))
            if load.ended.done():
                return await self._take(load)
        await asyncio.wait([load.ended], timeout=self._load_timeout - _PATIENCE)
        if not load.ended.done():
            load.give_up(self._load_timeout)
        return await self._take(load)

    async def _take(self, load: Load) -> None:
        file = load.file
        if file not in self._texts:
            return None
        self._loads[file] = load
        try:
            dags = self._own_dags(load)
            fresh = [dag for dag in dags if dag.dag_id not in self._file_of]
            self._drop(file, keeping=[dag.dag_id for dag in dags])
            self._file_of |= {dag.dag_id: file for dag in dags}
            await self._scheduler.add(dags, paused=not self._unpause)
        except Exception as error:
            return self._report(load, error)
        self.errors.pop(str(file), None)
        return self._introduce(fresh)

    def _own_dags(self, load: Load) -> list[DAG]:
        """Without those that it only has by importing another DAG file."""
        if load.error:
            raise load.error
        own: dict[str, DAG] = {}
        for dag in (dag for dag in load.dags if dag.parent_dag is None):
            home = self._file_of.get(dag.dag_id, load.file)
            other = own.get(dag.dag_id) or (
                self._scheduler.dags.get(dag.dag_id) if home != load.file else None
            )
            if other and (dag.dag_id in own or other.location != dag.location):
                message = (
                    f"The DAG id `{dag.dag_id}` is used twice. It was first at {other.location}."
                )
                raise DagLoadError(message, dag.location)
            if not other:
                own[dag.dag_id] = dag
        return list(own.values())

    def _report(self, load: Load, error: Exception) -> None:
        """Its DAGs make no runs meanwhile, as they may not be what the file now says."""
        file = load.file
        load.error = (
            error
            if isinstance(error, DagLoadError)
            else DagLoadError(str(error), Location(str(file)))
        )
        if str(self.errors.get(str(file))) != str(load.error):
            logger.error("%s", load.error)
        self.errors[str(file)] = load.error
        self._drop(file, keeping=())
        if not load.has_hung:
            self._start(self._try_again(load))

    async def _try_again(self, load: Load) -> None:
        """What it lacked may have been passing, such as a database that it reads."""
        await asyncio.sleep(max(self._max_age, _PATIENCE))
        if self._loads.get(load.file) is load:
            self._reload(load.file)

    def _drop(self, file: Path, keeping: Iterable[str]) -> None:
        for dag_id in {name for name, home in self._file_of.items() if home == file}.difference(
            keeping
        ):
            del self._file_of[dag_id]
            self._scheduler.remove(dag_id)

    def _introduce(self, dags: list[DAG]) -> None:
        for dag in dags:
            if dag.schedule_refusal:
                logger.error("%s: %s", dag.location, dag.schedule_refusal)
        timed = (dag for dag in dags if dag.has_schedule and not dag.schedule_refusal)
        if paused := [dag.dag_id for dag in timed if self._scheduler.status(dag.dag_id).is_paused]:
            logger.warning(
                "Paused: %s. `asyncflow dags unpause DAG_ID` starts a schedule.",
                listing(paused, 10),
            )

    async def _forget_those_gone(self) -> None:
        """Those that were in this folder when it was last served."""
        if self._loading:
            await asyncio.wait(list(self._loading.values()))
        for dag_id, (_, about) in (
            described_in(self._host.keeper.store).items() if self._host.keeper else ()
        ):
            if dag_id not in self._scheduler.dags and Path(about.file).is_relative_to(self._source):
                self._scheduler.remove(dag_id)

"""Keeping a scheduler's DAGs in step with a folder."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Collection, Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import Any, Self, TypeVar

from asyncflow.compat import finder
from asyncflow.compat.folders import dag_files, make_importable
from asyncflow.compat.imports import Load, ProjectModules
from asyncflow.compat.loader import (
    existing_source,
    id_used_twice,
    may_define,
    read_file,
    split_versions,
)
from asyncflow.compat.separation import Separate, is_airflow_file, is_busy
from asyncflow.compat.settings.support import checked_names, refuse_if_unsupported
from asyncflow.compat.trial import Trial
from asyncflow.compat.watching import changes_in
from asyncflow.core.errors import AsyncflowError, DagLoadError, Location, StoreError, WriteRefused
from asyncflow.core.wording import listing
from asyncflow.engine.api.engine import internals_of
from asyncflow.engine.subscribers import logger
from asyncflow.graph.arguments import convert, positive_seconds
from asyncflow.graph.dag import DAG
from asyncflow.graph.source import DagFile
from asyncflow.scheduler.scheduler import Scheduler
from asyncflow.scheduler.stored import described_in

T = TypeVar("T")
_PATIENCE = 1.0
"""Seconds for which one file's load holds up the next."""
_SCAN_EVERY = 5.0
_IDLE_FACTOR = 9
"""Scanning, and loading unchanged files again, each take a tenth of the time at most."""


def _text_of(file: Path) -> bytes | None:
    with suppress(OSError):
        return file.read_bytes()
    return None


def _edited_in(owners: Iterable[ProjectModules | Separate | None]) -> set[Path]:
    return {file for each in owners if each for file in each.edited()}


class DagFolder:
    """Gives a scheduler a folder's DAGs, and again as they change. Use it with `async with`.

    unpause: whether a DAG that is found for the first time is active, unless it says otherwise.
    load_timeout: seconds after which a file that is still loading counts as broken.
    max_age: seconds after which a file is loaded again, as what it reads may have changed.
    ignore_settings: those of Airflow's unsupported settings for which no DAG is to be refused.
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
        ignore_settings: Collection[str] = (),
    ) -> None:
        self._scheduler, self._internals = scheduler, internals_of(scheduler.engine)
        self._source = existing_source(path)
        self._folder = self._source if self._source.is_dir() else self._source.parent
        self._airflow_version, self._unpause = airflow_version, unpause
        self._load_timeout = convert("load_timeout", load_timeout, positive_seconds)
        self._max_age, self._ignored_settings = max_age, checked_names(ignore_settings)
        self.errors: dict[str, DagLoadError] = {}
        """By path, why files do not load."""
        scheduler.load_errors = self.errors
        self._texts: dict[Path, bytes] = {}
        self._loads: dict[Path, Load] = {}
        self._file_of: dict[str, Path] = {}
        self._last_file_of: dict[str, Path] = {}
        """Like `_file_of`, but it also keeps the DAGs that are gone."""
        self._loading: dict[Path, asyncio.Task[None]] = {}
        self._tried: dict[Path, bytes] = {}
        """Each file's text, if a trial load in a child process neither crashed nor hung on it."""
        self._imports: dict[str, None] = {}
        self._stale: set[Path] = set()
        self._one_at_a_time = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stop = asyncio.Event()
        self.is_starting = True
        """Some file has yet to load for the first time."""

    async def __aenter__(self) -> Self:
        finder.install()
        await self._internals.in_thread(partial(make_importable, self._folder))
        self._modules = ProjectModules(self._folder)
        is_watching = asyncio.Event()
        watching = self._watching = self._internals.in_background(self._watch(is_watching))
        watching.add_done_callback(lambda _: is_watching.set())
        await is_watching.wait()
        if watching.done():
            watching.result()
        store = self._internals.store
        described = await self._internals.read(partial(described_in, store)) if store else {}
        homes = {dag_id: Path(about.file) for dag_id, (_, about) in described.items()}
        self._last_file_of = {k: v for k, v in homes.items() if v.is_relative_to(self._source)}
        self._unsubscribe = self._internals.topics.store_changes.add(self._on_store_change)
        self._internals.catalog.follow(self)
        try:
            await self._scan(set())
            async with self._one_at_a_time:  # Each file has now loaded, or has had its head start.
                pass
        except BaseException:
            await self.__aexit__()
            raise
        for work in self._forget_those_gone, self._keep_fresh, self._keep_scanning:
            self._start(work())
        return self

    async def __aexit__(self, *error: object) -> None:
        self._internals.catalog.follow(None)
        self._unsubscribe()
        self._stop.set()
        for task in self._tasks:
            task.cancel()
        await asyncio.wait([self._watching])

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := self._internals.in_background(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _watch(self, is_watching: asyncio.Event) -> None:
        async for changed in changes_in(self._folder, self._stop):
            if is_watching.is_set():
                await self._scan(changed)
            is_watching.set()

    async def _keep_scanning(self) -> None:
        """No event tells of a change on a network file system, or behind a link."""
        took = 0.0
        while True:
            await asyncio.sleep(max(_SCAN_EVERY, took * _IDLE_FACTOR))
            began = monotonic()
            owners = [self._modules, *(load.environment for load in self._loads.values())]
            await self._scan(await self._internals.off_loop(partial(_edited_in, owners)))
            took = monotonic() - began

    async def _scan(self, changed: set[Path]) -> None:
        """A change may be that of a whole folder, a link or an ignore file, so all is compared."""
        texts, old = await self._internals.in_thread(self._read_files), self._texts
        self._texts = texts
        for file in old.keys() - texts.keys():
            self.errors.pop(str(file), None)
            self._loads.pop(file, None)
            self._tried.pop(file, None)
            self._drop(file, keeping=())
        if any(changed & {file, *file.parents} for file in self._modules.find().values()):
            self._renew_modules()
        may_mend = any(path.suffix for path in changed - texts.keys())
        for file, text in texts.items():
            load = self._loads.get(file)
            own = load.environment.files if load and load.environment else ()
            uses_changed = any(changed & {each, *each.parents} for each in list(own))
            if text != old.get(file) or uses_changed or (may_mend and str(file) in self.errors):
                self._tried.pop(file, None)
                self._reload(file)
        await asyncio.sleep(0)

    def _renew_modules(self) -> None:
        """A file that does not name any of them is loaded again only before a run."""
        names = [name.encode() for name in self._modules.forget()]
        for file, text in self._texts.items():
            if any(name in text for name in names):
                self._reload(file)

    def _read_files(self) -> dict[Path, bytes]:
        files = dag_files(self._folder, self._airflow_version)
        return {file: text for file, text in files if self._source in (file, self._folder)}

    def _on_store_change(self, _: None) -> None:
        value_of = cache(self._internals.vault.get_variable)

        def has_changed(variables: dict[str, str | None]) -> bool:
            return any(value_of(key) != text for key, text in variables.items())

        if has_changed(self._modules.variables):
            self._renew_modules()
        for load in list(self._loads.values()):
            if load.file not in self._loading and has_changed(load.variables):
                self._reload(load.file)

    def why_missing(self, dag_id: str, file: str | None) -> str | None:
        home = self._last_file_of.get(dag_id)
        if home is None and file:
            if not Path(file).is_relative_to(self._source):
                return None
            home = Path(file)
        for name, error in list(self.errors.items()):
            path = Path(name)
            if path == home or may_define(path, self._texts.get(path, b""), dag_id):
                return f"The DAG `{dag_id}` is in a file that does not load: {error}"
        if home in self._loading:
            return f"The DAG `{dag_id}` is in a file that is still loading: {home}."
        return f"The DAG `{dag_id}` is gone from {home}." if home else None

    async def refresh(self, dag_id: str) -> None:
        loading = (
            path for path in self._loading if may_define(path, self._texts.get(path, b""), dag_id)
        )
        if (file := self._last_file_of.get(dag_id) or next(loading, None)) is None:
            return
        # The watcher may not have heard yet of a change that its caller has only just made.
        own = load.environment if (load := self._loads.get(file)) else None
        text, edited = await self._internals.off_loop(
            lambda: (_text_of(file), (own or self._modules).edited())
        )
        if edited or text != self._texts.get(file):
            await self._scan(edited or {file})
        too_old = monotonic() - self._max_age
        self._forget_old_modules()
        load = self._loads.get(file)
        if loading_now := self._loading.get(file):
            await asyncio.wait([loading_now])
        elif load and load.began < (too_old if own else max(too_old, self._modules.forgotten_at)):
            reloading = self._reload(file)
            if not (own and is_busy()):  # Its tries load it anew, so it need not wait for another.
                await asyncio.wait([reloading])

    def _forget_old_modules(self) -> None:
        is_quiet = self._internals.is_idle and not self._loading
        if is_quiet and self._modules.forgotten_at < monotonic() - self._max_age:
            self._modules.forget()

    async def _keep_fresh(self) -> None:
        """A file may build its DAGs from a config file, or have failed for a passing reason."""
        while True:
            too_old = monotonic() - self._max_age
            old = [e for e in self._loads.values() if e.began < too_old and not e.has_hung]
            for load in sorted(old, key=lambda each: each.began):
                if self._loads.get(load.file) is load and load.file not in self._loading:
                    self._forget_old_modules()
                    began = monotonic()
                    await asyncio.wait([self._reload(load.file)], timeout=_PATIENCE)
                    await asyncio.sleep((monotonic() - began) * _IDLE_FACTOR)
            await asyncio.sleep(_PATIENCE)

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
        """Files take turns, but a slow one gives up its turn."""
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(self._one_at_a_time)
            self._stale.discard(file)
            load = Load(file, self._internals.vault)
            try:
                read = partial(read_file, file, self._folder, self._airflow_version, True)
                source = await self._internals.off_loop(read)
            except DagLoadError as error:
                load.fail(error)
            else:
                load.was_tried_before = self._tried.get(file) == source.text
                if is_airflow_file(source.text) and not load.was_tried_before:
                    await self._try_in_child(load, source, turn)
                if not load.ended.done():
                    load.start(source)
                    if not await self._wait_for(load.ended, turn, self._load_timeout):
                        load.give_up(self._load_timeout)
                    elif load.error and await self._keeps_earlier_load(load, source, turn):
                        self._loads[file].began = load.began
                        return
            await self._apply(load)

    async def _keeps_earlier_load(self, load: Load, source: DagFile, turn: AsyncExitStack) -> bool:
        """True if an unchanged file fails only on a second load, as it loads in a new process."""
        earlier = self._loads.get(load.file)
        if not (earlier and earlier.dags and load.environment and load.was_tried_before):
            return False
        return earlier.variables == load.variables and await self._try_in_child(load, source, turn)

    async def _try_in_child(self, load: Load, source: DagFile, turn: AsyncExitStack) -> bool:
        """Returns whether it loads there."""
        try:
            child = await self._internals.child_for_trial(self._imports)
        except (OSError, AsyncflowError) as error:
            load.fail(DagLoadError(f"No process could try it: {error}", Location(str(load.file))))
            return False
        trial = Trial(self._internals, child, source)
        judging = self._start(trial.problem(self._load_timeout))
        await self._wait_for(judging, turn, None)
        if problem := judging.result():
            load.fail(problem, has_hung=trial.has_hung)
            return False
        self._tried[load.file] = source.text
        return trial.has_loaded

    async def _wait_for(
        self, end: asyncio.Future[Any], turn: AsyncExitStack, most: float | None
    ) -> bool:
        await asyncio.wait([end], timeout=min(_PATIENCE, most or _PATIENCE))
        if not end.done():
            await turn.aclose()
            await asyncio.wait([end], timeout=most and most - _PATIENCE)
        return end.done()

    async def _apply(self, load: Load) -> None:
        file = load.file
        if file not in self._texts:
            return None
        self._loads[file] = load
        self._imports |= load.environment.imports if load.environment else {}
        self._modules.imported_by_loads |= load.new_modules
        if load.variables and load.new_modules & self._modules.find().keys():
            self._modules.variables |= load.variables
        broken = Path(load.error.location.file) if load.error else None
        await self._internals.off_loop(partial(self._modules.note_files, broken))
        if file not in self._texts:
            return None
        try:
            dags = self._own_dags(load)
            fresh = [dag for dag in dags if dag.dag_id not in self._file_of]
            self._drop(file, keeping=[dag.dag_id for dag in dags])
            self._file_of |= (homes := {dag.dag_id: file for dag in dags})
            self._last_file_of |= homes
            await self._add(dags)
        except Exception as error:
            return self._report(load, error)
        if self.errors.pop(str(file), None):
            self._internals.topics.dag_changes.notify(None)
        return await self._warn_about_new(fresh)

    async def _add(self, dags: list[DAG]) -> None:
        """An outage of the store is no fault of their file."""
        while True:
            try:
                return await self._scheduler.add(dags, paused=not self._unpause)
            except StoreError as error:
                if isinstance(error, WriteRefused):
                    raise
                await asyncio.sleep(_PATIENCE)

    def _own_dags(self, load: Load) -> list[DAG]:
        """Without those that it only has by importing another DAG file."""
        if load.error:
            raise load.error
        own: dict[str, DAG] = {}
        earlier, latest = split_versions([dag for dag in load.dags if dag.parent_dag is None])
        for dag in latest:
            refuse_if_unsupported(dag, self._ignored_settings)
            home = self._file_of.get(dag.dag_id, load.file)
            other = own.get(dag.dag_id) or (
                self._scheduler.dags.get(dag.dag_id) if home != load.file else None
            )
            if other and (dag.dag_id in own or other.location != dag.location):
                raise id_used_twice(dag, other)
            if not other:
                own[dag.dag_id] = dag
        return [*(dag for dag in earlier if dag.dag_id in own), *own.values()]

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

    def _drop(self, file: Path, keeping: Iterable[str]) -> None:
        asyncio.get_running_loop().call_soon(self._internals.topics.dag_changes.notify, None)
        own = {dag_id for dag_id, home in self._file_of.items() if home == file}
        for dag_id in own.difference(keeping):
            del self._file_of[dag_id]
            self._scheduler.remove(dag_id)
            for other in self._loads.values():  # It may have had the DAG too, or have clashed.
                if other.file != file and any(dag.dag_id == dag_id for dag in other.dags):
                    self._reload(other.file)

    async def _warn_about_new(self, dags: list[DAG]) -> None:
        for dag in dags:
            if dag.schedule_refusal:
                logger.error("%s: %s", dag.location, dag.schedule_refusal)
        timed = (dag for dag in dags if dag.has_schedule and not dag.schedule_refusal)
        if paused := [dag.dag_id for dag in timed if self._scheduler.status(dag.dag_id).is_paused]:
            logger.warning(
                "Paused: %s. `asyncflow dags unpause DAG_ID` starts a schedule.",
                listing(paused, 10),
            )
        for dag_id in (dag.dag_id for dag in dags if dag.catchup and dag.dag_id not in paused):
            with suppress(Exception):  # Its schedule reports what is wrong with its timetable.
                if (overdue := await self._scheduler.overdue(dag_id)).runs > 1:
                    logger.warning("`%s` catches up, with %s.", dag_id, overdue)

    async def _forget_those_gone(self) -> None:
        """Remove the DAGs that this folder had when it was last served, and has no more."""
        if self._loading:
            await asyncio.wait(list(self._loading.values()))
        self.is_starting = False
        for dag_id in self._last_file_of.keys() - self._scheduler.dags.keys():
            self._scheduler.remove(dag_id)

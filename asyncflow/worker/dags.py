"""The DAGs that a worker has been sent."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AsyncflowError, UnserializableValue
from asyncflow.executors.local import TaskSpec
from asyncflow.executors.messages import DagPayload, Segment
from asyncflow.executors.outdated import shape_of
from asyncflow.executors.wire import Wire, loads, shared
from asyncflow.graph.dag import DAG, with_subdags
from asyncflow.graph.loads import preferring
from asyncflow.graph.source import DagFile
from asyncflow.runtime.capture import muted
from asyncflow.runtime.run_info import RunInfo
from asyncflow.worker.calls import Caller, RemoteVault

if TYPE_CHECKING:
    from asyncflow.worker.modules import WarmModules

_MOST_DAGS = 256
_MOST_RUNS = 16


def _keep(recent: dict[Any, Any], key: object, value: object, most: int) -> None:
    recent[key] = value
    if len(recent) > most:
        del recent[next(iter(recent))]


class Loaded:
    def __init__(self, dag: DAG, name: str, module: ModuleType | None) -> None:
        self.wire = shared[name] = Wire(dag, name)
        self._dag, self.module = dag, module
        self._specs: dict[str, TaskSpec] = {}
        self._runs: dict[object, RunInfo] = {}

    def spec(self, segment: Segment) -> TaskSpec:
        if segment.called:
            return TaskSpec(loads(segment.called).task_for_calls(self._dag, segment.task_id), False)
        if (spec := self._specs.get(segment.task_id)) is None:
            task: Any = self._dag.get_task(segment.task_id)
            spec = self._specs[segment.task_id] = TaskSpec(task, segment.feeds_mapping)
        return spec

    def run(self, segment: Segment, caller: Caller) -> RunInfo:
        if segment.run_key not in self._runs:
            run = segment.run or caller.call("remote.run")
            _keep(self._runs, segment.run_key, run, _MOST_RUNS)
        return self._runs[segment.run_key]


class DagCache:
    def __init__(self, is_isolated: bool) -> None:
        self._is_isolated = is_isolated
        self._loaded: dict[str, Loaded] = {}
        self._built: dict[int, list[DAG]] = {}
        self._environment: dict[str, str] = {}
        """What files have set as they loaded."""
        self._modules: WarmModules | None = None

    def prepare(self, name: str, caller: Caller, payload: DagPayload | None) -> None:
        if payload and payload.file and payload.dag_id is None:
            self._load(payload.file, caller)
        else:
            self.get(name, caller, payload)

    def get(self, name: str, caller: Caller, payload: DagPayload | None = None) -> Loaded:
        """It leaves the process as the DAG's file did."""
        if self._environment and not self._is_isolated:
            os.environ.update(self._environment)
        if name not in self._loaded:
            self._drop_those_gone(caller)
            payload, before = payload or caller.call("remote.payload"), dict(os.environ)
            with muted():  # The engine has shown what the file prints.
                dag, module = self._unpack(payload, caller)
            self._environment |= dict(os.environ.items() - before.items())
            _keep(self._loaded, name, Loaded(dag, name, module), _MOST_DAGS)
        loaded = self._loaded[name]
        self._switch_modules(loaded.wire.dag)
        if module := loaded.module:  # Another version may have been loaded since.
            sys.modules[module.__name__] = module
        if loaded.wire.environment:
            loaded.wire.environment.impose()
        return loaded

    def _switch_modules(self, dag: DAG | None) -> None:
        if self._modules:
            file = dag and dag.file
            self._modules.switch_to(file.load if file and file.modules else None)

    def _drop_those_gone(self, caller: Caller) -> None:
        """Each reload makes new DAGs, and only the engine knows whether a run has an old one."""
        gone = caller.call("remote.gone", list(self._loaded)) if self._loaded else ()
        modules = {self._loaded.pop(name).module for name in gone}
        modules -= {each.module for each in self._loaded.values()}
        for load, dags in list(self._built.items()):
            if dags and dags[0].module in modules:
                del self._built[load]
                if self._modules:
                    self._modules.drop(load)

    def _unpack(self, payload: DagPayload, caller: Caller) -> tuple[DAG, ModuleType | None]:
        importlib.invalidate_caches()
        if payload.answers_airflow:
            from asyncflow import compat

            compat.install()
        if (file := payload.file) and file.load not in self._built:
            dags = self._load(file, caller)
            _keep(self._built, file.load, dags, _MOST_DAGS)
        built = self._built[file.load] if file else []
        self._switch_modules(built[0] if built else None)
        if module := built[0].module if built else None:
            sys.modules[module.__name__] = module
        if payload.pickled:
            with preferring(built[0] if built else None):
                dag = loads(payload.pickled)
            dag.file, dag.module = built[0].file if built else file, module
            dag.environment = built[0].environment if built else None
            return dag, module
        for dag in with_subdags(built):
            if dag.dag_id == payload.dag_id and payload.shape in (None, shape_of(dag)):
                return dag, module
        if payload.shape is None:
            raise AsyncflowError(f"In the worker, its file did not build `{payload.dag_id}`.")
        # A Variable or a config file has changed, and the run keeps the tasks that it began with.
        try:
            return self._unpack(caller.call("remote.payload", True), caller)
        except UnserializableValue as error:
            return self._unpack(caller.call("remote.payload", True, str(error)), caller)

    def _load(self, file: DagFile, caller: Caller) -> list[DAG]:
        from asyncflow.compat.loader import load_again

        if self._is_isolated:
            return load_again(file, RemoteVault(caller.call), is_alone=True)
        from asyncflow.worker.modules import WarmModules

        self._modules = self._modules or WarmModules()
        with self._modules.loading(file):
            return load_again(file, RemoteVault(caller.call, file.variables), is_alone=False)

"""The template context: what a task may know about its run. Each key is worked out on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from asyncflow.core import dates
from asyncflow.core.copying import isolate
from asyncflow.core.errors import AsyncflowError
from asyncflow.graph.arguments import as_list
from asyncflow.graph.dag import DAG
from asyncflow.graph.task import Task
from asyncflow.runtime.backend import Backend, current_try
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.secrets import redact
from asyncflow.runtime.state import AssetStates, task_state

_Getter = Callable[["Context"], Any]


class Context(MutableMapping[str, Any]):
    """What a task knows of its run, by name: `ti`, `params`, `logical_date` and the rest."""

    __slots__ = ("_getters", "_values", "backend", "has_loose_items")

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.has_loose_items = False
        """Its generator has yielded items that only this try has, as it is no stream."""
        self._values: dict[str, Any] = {}
        self._getters: Mapping[str, _Getter] | None = None

    @property
    def getters(self) -> Mapping[str, _Getter]:
        if self._getters is None:
            run = self.backend.run
            keys = keys_of(run.dag)
            self._getters = keys if run.has_dates else {k: keys[k] for k in keys if k not in _DATES}
        return self._getters

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = self.getters[key](self)
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._values.pop(key, None)
        self._getters = {name: get for name, get in self.getters.items() if name != key}

    def __contains__(self, key: object) -> bool:
        return key in self._values or key in self.getters

    def __iter__(self) -> Iterator[str]:
        return iter({**self.getters, **self._values})

    def __len__(self) -> int:
        return len(self.getters.keys() | self._values.keys())

    async def aget(self, key: str, default: Any = None) -> Any:
        """For the keys that are read from a store, such as `prev_start_date_success`."""
        return await without_blocking(self.get, key, default)

    def additions(self) -> dict[str, Any]:
        """The entries that the task may have added or changed."""
        return {
            key: value
            for key, value in self._values.items()
            if key in ("params", "outlet_events") or key not in self.getters
        }

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def __or__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**self, **other}

    def __ror__(self, other: Mapping[str, Any]) -> dict[str, Any]:
        return {**other, **self}

    def __repr__(self) -> str:
        return repr(redact(dict(sorted(self.items()))))


def keys_of(dag: DAG) -> Mapping[str, _Getter]:
    keys = _KEYS_WITH_INPUT if dag.input_model else KEYS
    return {**keys, **dag.dialect.extra_context} if dag.dialect.extra_context else keys


def date_in(context: Mapping[str, Any], key: str = "logical_date") -> Any:
    """A date from the context or, if the run has no dates, the moment when it became due."""
    return context.get(key) or context["dag_run"].run_after


def context_variables(task: Task, context: Mapping[str, Any]) -> dict[str, str]:
    """The variables that Airflow puts in a try's environment."""
    ti, backend = context.get("ti"), current_try.get()
    task = backend.task if backend else task  # That may be calling another operator.
    facts = {
        "AIRFLOW_CTX_DAG_ID": task.dag_id,
        "AIRFLOW_CTX_TASK_ID": task.task_id,
        "AIRFLOW_CTX_DAG_RUN_ID": context.get("run_id"),
        "AIRFLOW_CTX_TRY_NUMBER": ti and ti.try_number,
        "AIRFLOW_CTX_DAG_OWNER": task.owner,
        "AIRFLOW_CTX_DAG_EMAIL": ",".join(as_list(task.email)),
        task.dag_dialect.date_variable: context.get("ts"),
    }
    return {name: str(value) for name, value in facts.items() if value}


def get_current_context() -> Context:
    """The context of the task that is running this code."""
    if (backend := current_try.get()) is None:
        raise AsyncflowError("get_current_context() works only inside a running task.")
    return backend.context


def _dag_run(context: Context) -> Any:
    from asyncflow.runtime.dag_run import DagRun

    return DagRun(context.backend, context.backend.run)


def _task_instance(context: Context) -> Any:
    from asyncflow.runtime.task_instance import TaskInstance

    return TaskInstance(context.backend)


def _variables(context: Context) -> Any:
    from asyncflow.runtime.variables import VariableAccessor

    return {"value": VariableAccessor(False), "json": VariableAccessor(True)}


def _assets() -> Any:
    from asyncflow.runtime import assets

    return assets


def _macros(context: Context) -> Any:
    from asyncflow.runtime.macros import Macros

    return Macros()


def _connections(context: Context) -> Any:
    from asyncflow.runtime.connections import ConnectionAccessor

    return ConnectionAccessor()


def _formatted(format: Callable[[Any], str]) -> _Getter:
    return lambda context: format(context.backend.run.logical_date)


def of_previous_success(read: Callable[[RunInfo], Any]) -> _Getter:
    return lambda context: (run := context.backend.previous_success()) and read(run)


KEYS: dict[str, _Getter] = {
    "dag": lambda c: c.backend.run.dag,
    "dag_run": _dag_run,
    "run_id": lambda c: c.backend.run.run_id,
    "task": lambda c: c.backend.task,
    "ti": _task_instance,
    "task_instance": lambda c: c["ti"],
    "task_instance_key_str": lambda c: "__".join(
        [c["ti"].dag_id, c["ti"].task_id, c.get("ds_nodash", c["run_id"])]
    ),
    "params": lambda c: c.backend.task.declared_params().resolve(
        c.backend.run.conf, c.backend.run.dag
    ),
    "templates_dict": lambda c: getattr(c.backend.task, "templates_dict", None),
    "logical_date": lambda c: c.backend.run.logical_date,
    "data_interval_start": lambda c: c.backend.run.data_interval.start,
    "data_interval_end": lambda c: c.backend.run.data_interval.end,
    **{name: _formatted(format) for name, format in dates.FORMATS.items()},
    "prev_data_interval_start_success": of_previous_success(lambda run: run.data_interval.start),
    "prev_data_interval_end_success": of_previous_success(lambda run: run.data_interval.end),
    "prev_start_date_success": of_previous_success(lambda run: dates.to_utc(run.created)),
    "prev_end_date_success": of_previous_success(lambda run: dates.to_utc(run.ended)),
    "macros": _macros,
    "var": _variables,
    "conn": _connections,
    "inlets": lambda c: list(c.backend.task.inlets),
    "outlets": lambda c: list(c.backend.task.outlets),
    "inlet_events": lambda c: _assets().InletEvents(c.backend),
    "outlet_events": lambda c: _assets().OutletEvents(c.backend.task.outlets),
    "triggering_asset_events": lambda c: _assets().TriggeringEvents(c.backend),
    "partition_key": lambda c: c["dag_run"].partition_key,
    "partition_date": lambda c: c["dag_run"].partition_date,
    "task_state_store": task_state,
    "asset_state_store": lambda c: AssetStates(c.backend),
    "map_index_template": lambda c: c.backend.task.map_index_template,
    "expanded_ti_count": lambda c: len(c.backend.mapped_items() or ()) or None,
    "task_reschedule_count": lambda c: c.backend.pauses,
}
_DATES = {"logical_date", "data_interval_start", "data_interval_end", *dates.FORMATS}
_KEYS_WITH_INPUT = KEYS | {"input": lambda c: isolate(c.backend.run.input)}

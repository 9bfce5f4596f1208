"""Airflow 3's deadline alerts."""

import inspect
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from importlib import import_module
from statistics import fmean
from typing import Any, NamedTuple

from asyncflow.core import signatures
from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError
from asyncflow.graph import deadlines
from asyncflow.graph.dag import DAG
from asyncflow.runtime.calls import call, to_thread
from asyncflow.runtime.variables import Variable


class _Reference(NamedTuple):
    moment: Callable[[float, float | None, deadlines.Durations], float | None]


class DeadlineReference:
    DAGRUN_QUEUED_AT = _Reference(lambda created, *_: created)
    DAGRUN_LOGICAL_DATE = _Reference(lambda _, logical_time, __: logical_time)

    @staticmethod
    def FIXED_DATETIME(dt: datetime) -> _Reference:
        return _Reference(lambda *_: to_utc(dt).timestamp())

    @staticmethod
    def AVERAGE_RUNTIME(max_runs: int = 0, min_runs: int | None = None) -> _Reference:
        def moment(created: float, _: object, durations: deadlines.Durations) -> float | None:
            found = durations(most := max_runs or 10)
            return created + fmean(found) if len(found) >= (min_runs or most) else None

        return _Reference(moment)


class VariableInterval(NamedTuple):
    key: str
    """That of a Variable which holds seconds."""


class SyncCallback:
    def __init__(
        self,
        callback_callable: Callable[..., Any] | str,
        kwargs: Mapping[str, Any] | None = None,
        executor: str | None = None,
    ) -> None:
        if not (callable(callback_callable) or "." in str(callback_callable)):
            raise ArgumentError(f"{callback_callable!r} is no function, nor the path of one.")
        self.function, self.kwargs = callback_callable, dict(kwargs or {})


class AsyncCallback(SyncCallback):
    pass


class DeadlineAlert(deadlines.DeadlineAlert):
    def __init__(
        self,
        reference: _Reference,
        interval: timedelta | VariableInterval,
        callback: SyncCallback,
        name: str | None = None,
    ) -> None:
        if not isinstance(reference, _Reference):
            raise ArgumentError("A deadline's reference must be one of DeadlineReference's own.")
        if not isinstance(interval, timedelta | VariableInterval):
            raise ArgumentError("A deadline's interval is a timedelta or a VariableInterval.")
        if not isinstance(callback, SyncCallback):
            raise ArgumentError("A deadline's callback is an AsyncCallback or a SyncCallback.")
        self.reference, self.interval = reference, interval
        self.callback, self.name = callback, name

    def due(
        self, created: float, logical_time: float | None, durations: deadlines.Durations
    ) -> float | None:
        if (moment := self.reference.moment(created, logical_time, durations)) is None:
            return None
        if isinstance(self.interval, VariableInterval):
            return moment + int(Variable.get(self.interval.key))
        return moment + self.interval.total_seconds()

    async def fire(self, dag: DAG, context: dict[str, Any]) -> None:
        function: Any = self.callback.function
        if isinstance(function, str):
            module, _, name = function.strip().rpartition(".")
            importer = dag.environment.module if dag.environment else import_module
            function = getattr(await to_thread(lambda: importer(module)), name)
        parameters = signatures.signature(function).parameters.values()
        takes_it = any(
            each.name == "context" or each.kind is each.VAR_KEYWORD for each in parameters
        )
        result = await call(
            function, **self.callback.kwargs, **{"context": context} if takes_it else {}
        )
        if isinstance(function, type) and callable(result) and not inspect.isawaitable(result):
            await call(result, context)
        elif inspect.isawaitable(result):  # A notifier.
            await result

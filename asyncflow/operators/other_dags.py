"""Operators that start other DAGs, and wait for them."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from enum import Enum
from functools import partial
from typing import Any, NoReturn

from asyncflow.core.dates import aware, to_utc
from asyncflow.core.errors import (
    AirflowSkipException,
    ArgumentError,
    AsyncflowError,
    DagRunAlreadyExists,
    TaskDeferralTimeout,
)
from asyncflow.core.states import DagRunState
from asyncflow.graph.arguments import convert
from asyncflow.graph.dag import DAG
from asyncflow.graph.params import NOTSET, ArgNotSet
from asyncflow.graph.timetables import DataInterval
from asyncflow.operators.base import BaseAsyncOperator, by_dialect
from asyncflow.operators.branch import SkipMixin
from asyncflow.operators.sensors import BaseSensorOperator
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import block_on, to_thread, without_blocking
from asyncflow.runtime.context import Context, date_in, get_current_context
from asyncflow.runtime.other_runs import other_runs
from asyncflow.runtime.waiting import BaseTrigger, TaskDeferred, TriggerEvent, current_clock


class DagRunTrigger(BaseTrigger):
    """Fires with a run's state once the run has ended, or is in one of `states`."""

    def __init__(self, dag_id: str, run_id: str, states: Iterable[str] = ()) -> None:
        self.dag_id = dag_id
        self.run_id = run_id
        self.states = [str(state) for state in states]

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.DagRunTrigger", dict(vars(self))

    async def run(self) -> AsyncIterator[TriggerEvent]:
        with current_clock().idling():
            state = await other_runs().wait(self.dag_id, self.run_id, self.states)
        yield TriggerEvent(str(state))


class _WaitsForRun(BaseAsyncOperator):
    def _can_defer(self) -> bool:
        """False if another task or a subclass's `execute` calls it, and expects it to return."""
        return self.owns_try() and self.loop_method() is not None

    def _defer(self, trigger: DagRunTrigger, timeout: float | None = None) -> NoReturn:
        """Unless it is `deferrable`, Airflow waits in place, and so calls its hooks once."""
        pause = TaskDeferred(trigger=trigger, method_name="execute_complete", timeout=timeout)
        pause.afresh = _is_on(getattr(self, "deferrable", False))
        raise pause

    async def _wait_in_place(self, trigger: DagRunTrigger, context: Context) -> None:
        backend = current_try.get()
        async with backend.standing_aside(wholly=self.owns_try()) if backend else nullcontext():
            (event,) = [event async for event in trigger.run()]
        await self.execute_complete(context, event.payload)

    async def execute_complete(self, context: Context, event: str) -> None:
        raise NotImplementedError


class TriggerDagRunOperator(_WaitsForRun):
    """Starts a run of another DAG that the engine knows, and may wait for it."""

    template_fields: Sequence[str] = by_dialect(
        (
            "trigger_dag_id",
            "trigger_run_id",
            "logical_date",
            "conf",
            "input",
            "wait_for_completion",
            "skip_when_already_exists",
        )
    )
    template_fields_renderers = {"conf": "py"}
    ui_color = "#ffefeb"

    def __init__(
        self,
        *,
        trigger_dag_id: str,
        trigger_run_id: str | None = None,
        conf: Mapping[str, Any] | str | None = None,
        input: Any = None,
        logical_date: datetime | str | ArgNotSet | None = NOTSET,
        execution_date: datetime | str | None = None,
        reset_dag_run: bool = False,
        skip_when_already_exists: bool = False,
        wait_for_completion: bool = False,
        allowed_states: Iterable[str] | None = None,
        failed_states: Iterable[str] | None = None,
        poke_interval: float = 60,
        deferrable: bool = False,
        fail_when_dag_is_paused: bool = False,
        note: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.trigger_dag_id = trigger_dag_id
        self.trigger_run_id = trigger_run_id
        self.conf = conf
        self.input = input
        if logical_date is NOTSET and not self.dag_dialect.unset_dates_are_sentinels:
            logical_date = None
        self.logical_date = execution_date or logical_date
        self.reset_dag_run = reset_dag_run
        self.skip_when_already_exists = skip_when_already_exists
        self.wait_for_completion = wait_for_completion
        self.fail_when_dag_is_paused = fail_when_dag_is_paused
        self.poke_interval, self.deferrable, self.note = poke_interval, deferrable, note
        self.allowed_states = state_list(
            "allowed_states", allowed_states or ["success"], DagRunState
        )
        self.failed_states = state_list(
            "failed_states", ["failed"] if failed_states is None else failed_states, DagRunState
        )

    async def aexecute(self, context: Context) -> None:
        runs = other_runs()
        dag = await to_thread(lambda: runs.dag(self.trigger_dag_id))
        if self.fail_when_dag_is_paused:
            is_paused = await without_blocking(runs.is_paused, dag.dag_id)
            if is_paused:
                raise AsyncflowError(f"`{dag.dag_id}` is paused, so it is not started.")
        given = None if self.logical_date is NOTSET else self.logical_date
        zone = self.dag_dialect.timezone
        date = convert("logical_date", given, partial(to_utc, zone=zone))
        as_given = aware(given, zone) if isinstance(given, str | datetime) else date
        run_id = str(self.trigger_run_id or "") or (date and f"manual__{as_given.isoformat()}")
        # As in Airflow, a logical date that has a run is taken, whatever that run's id.
        taken = (
            run_id
            if run_id and await without_blocking(runs.states, dag.dag_id, run_id, None)
            else date and await without_blocking(runs.run_id_at, dag.dag_id, date)
        )
        if not taken:
            conf = json.loads(self.conf) if isinstance(self.conf, str) else self.conf
            run = await runs.start(
                dag, conf=conf, run_id=run_id, logical_date=date, input=self.input
            )
        elif self.reset_dag_run:
            run = await runs.run_again(dag.dag_id, taken, only_failed=False)
        else:
            refusal = (
                AirflowSkipException
                if _is_on(self.skip_when_already_exists)
                else DagRunAlreadyExists
            )
            raise refusal(
                f"`{dag.dag_id}` already has the run {taken}. reset_dag_run=True reruns it."
            )
        self.log.info("Started %s %s.", dag.dag_id, run.run_id)
        context["ti"].xcom_push("trigger_run_id", run.run_id)
        if self.dag_dialect.trigger_pushes_date:
            context["ti"].xcom_push("trigger_logical_date_iso", run.logical_date.isoformat())
        if _is_on(self.wait_for_completion):
            states = [*self.allowed_states, *self.failed_states]
            trigger = DagRunTrigger(dag.dag_id, run.run_id, states)
            if self._can_defer():
                self._defer(trigger)
            await self._wait_in_place(trigger, context)

    async def execute_complete(self, context: Context, event: str) -> None:
        if event in self.failed_states or event not in self.allowed_states:
            raise AsyncflowError(f"The run of `{self.trigger_dag_id}` is {event}.")


def _is_on(flag: object) -> bool:
    """A template renders False as text."""
    return bool(flag) and str(flag).lower() != "false"


def state_list(
    name: str, given: Iterable[str] | str | None, kind: Callable[[str], str]
) -> list[str]:
    states: list[str] = convert(
        name, [given] if isinstance(given, str) else given or [], lambda g: list(map(kind, g))
    )
    return states


class SkippedStatePropagationOptions(Enum):
    ALL_LEAVES = "all_leaves"
    ANY_LEAF = "any_leaf"


class SubDagOperator(_WaitsForRun, SkipMixin, BaseSensorOperator):
    """Runs a DAG as one task. It holds no slot meanwhile, so it cannot starve its own child."""

    stays_in_engine = True
    ui_color, ui_fgcolor = "#555", "#fff"
    _validate_pool = None
    """Projects' tests replace it with a mock, as Airflow's queries the database."""

    def __init__(
        self,
        *,
        subdag: DAG,
        conf: Mapping[str, Any] | None = None,
        propagate_skipped_state: SkippedStatePropagationOptions | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if self.has_dag() and subdag.dag_id != (expected := f"{self.dag_id}.{kwargs['task_id']}"):
            raise ArgumentError(f"This SubDAG's id must be `{expected}`, not `{subdag.dag_id}`.")
        self.subdag = subdag
        subdag.parent_dag = self.get_dag()
        self.conf = conf
        self.propagate_skipped_state = propagate_skipped_state

    @property
    def is_async(self) -> bool:
        return True

    def execute(self, context: Context) -> None:
        block_on(self.aexecute(context))  # The sensor's `execute` would poke.

    async def aexecute(self, context: Context) -> None:
        runs, dag_id, run_id = other_runs(), self.subdag.dag_id, context["run_id"]
        if await without_blocking(runs.states, dag_id, run_id, None):
            await runs.run_again(dag_id, run_id, only_failed=True)
        else:
            await runs.start(
                self.subdag,
                conf=self.conf,
                run_id=run_id,
                logical_date=date_in(context),
                data_interval=DataInterval(
                    date_in(context, "data_interval_start"), date_in(context, "data_interval_end")
                ),
            )
        trigger = DagRunTrigger(dag_id, run_id)
        if self._can_defer():
            self._defer(trigger, self.timeout)
        try:
            await asyncio.wait_for(self._wait_in_place(trigger, context), self.timeout)
        except TimeoutError:
            raise self._timed_out() from None

    def resume_execution(
        self, next_method: str, next_kwargs: Mapping[str, Any], context: Context
    ) -> Any:
        if isinstance(next_kwargs.get("error"), TaskDeferralTimeout):
            raise self._timed_out()
        return super().resume_execution(next_method, next_kwargs, context)

    async def execute_complete(self, context: Context, event: str) -> None:
        if event != DagRunState.SUCCESS:
            raise AsyncflowError(f"The SubDAG `{self.subdag.dag_id}` failed.")
        if self.propagate_skipped_state:
            is_any = self.propagate_skipped_state is SkippedStatePropagationOptions.ANY_LEAF
            run = self.subdag.dag_id, context["run_id"]
            leaves = [
                await without_blocking(other_runs().states, *run, t.task_id)
                for t in self.subdag.leaves
            ]
            if (any if is_any else all)(states == {"skipped"} for states in leaves):
                self.skip(tasks=self.downstream_list)

    async def on_kill(self) -> None:
        other_runs().cancel(self.subdag.dag_id, get_current_context()["run_id"])

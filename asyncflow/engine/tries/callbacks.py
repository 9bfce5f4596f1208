"""The callbacks and e-mail alerts of a task, and the callbacks of a DAG."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from asyncflow.core.states import FAILED
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.stopping import Stop
from asyncflow.engine.state.tries import Try
from asyncflow.engine.tries.backend import LocalBackend


async def call_back_task(backend: LocalBackend) -> None:
    """Those for the state that its try has ended in."""
    step, record, instance = backend.step, backend.record, backend.instance
    if instance.is_detached:
        return
    if name := step.callbacks.get(record.state):
        if step.executor:  # For a callback that is a method of the operator.
            with suppress(Exception):
                backend.task
        if record.error is not None:
            backend.context["exception"] = record.error
        await backend.call_back(getattr(backend.own_task, name), backend.context)
        if record.unsaved:
            instance.save()
    if step.task.email and backend.shared.sends_alerts:
        from asyncflow.engine.tries.alerts import send_alert

        await backend.call_back(send_alert, backend)


async def run_dag_callbacks(run: RunState, callbacks: Any) -> None:
    """As in Airflow, the context is that of one task: one that failed, or else the last."""
    instances = list(run.graph.each())
    instance = next((each for each in instances if each.state is FAILED), instances[-1])
    last, created = instance.last_try, run.info.created
    times = (last.started, last.ended) if last else (created, created)
    run.note_callback(record := Try(instance.try_number, last, *times))
    backend = LocalBackend(run, instance, record)
    reason = "task_failure" if run.bus.run_reason else "success"
    has_timed_out = run.stopper and run.stopper.how is Stop.TIMEOUT
    backend.context["reason"] = "timed_out" if has_timed_out else reason
    if last and last.error is not None:
        backend.context["exception"] = last.error
    await backend.call_back(callbacks, backend.context)
    backend.is_over = record.is_over = True

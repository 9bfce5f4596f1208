"""A DAG's own `on_success_callback` and `on_failure_callback`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from asyncflow.core.states import FAILED
from asyncflow.engine.attempt import Attempt
from asyncflow.engine.stopping import Stop

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow


async def call_back(flow: Flow, callbacks: Any) -> None:
    """As in Airflow, the context is that of one task: one that failed, or else the last."""
    instances = list(flow.each())
    instance = next((each for each in instances if each.state is FAILED), instances[-1])
    attempt = flow.callback = Attempt(instance)
    last = instance.attempt
    attempt.started, attempt.ended = (
        (last.started, last.ended) if last else (flow.info.created,) * 2
    )
    reason = "task_failure" if flow.bus.run_reason else "success"
    attempt.context["reason"] = (
        "timed_out" if flow.stopper and flow.stopper.how is Stop.TIMEOUT else reason
    )
    if instance.attempt and instance.attempt.error is not None:
        attempt.context["exception"] = instance.attempt.error
    await attempt.call_back(callbacks, attempt.context)
    attempt.close()

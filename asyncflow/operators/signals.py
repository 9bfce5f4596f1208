"""A task that waits for a signal from outside its run."""

from __future__ import annotations

import math
from datetime import timedelta
from typing import Any

from asyncflow.core.errors import AirflowSensorTimeout, AirflowSkipException, AsyncflowError
from asyncflow.core.states import FOR_A_SIGNAL
from asyncflow.graph.arguments import convert, optional, seconds
from asyncflow.graph.inputs import input_model
from asyncflow.graph.outputs import XComArg
from asyncflow.operators.base import BaseAsyncOperator
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.context import Context
from asyncflow.runtime.secrets import mask_received
from asyncflow.runtime.waiting import PokeAgain


class SignalOperator(BaseAsyncOperator):
    custom_operator_name = "wait_for_signal"
    ui_color = "#e6f1f2"
    takes_signal = stays_in_engine = True

    def __init__(
        self,
        *,
        timeout: timedelta | float | None = None,
        soft_fail: bool = False,
        type: type | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.signal_model = convert("type", type, optional(input_model))
        self.timeout: float | None = convert("timeout", timeout, optional(seconds))
        self.soft_fail = soft_fail
        if total := self._bounds.total_timeout:  # Only its own timeout looks for a signal first.
            self.timeout = total if self.timeout is None else min(total, self.timeout)
            self._bounds = self._bounds._replace(total_timeout=None)

    @classmethod
    def is_repeatable(cls) -> bool:
        return True

    async def aexecute(self, context: Context) -> Any:
        backend = current_try.get()
        if backend is None or not self.owns_try():
            raise AsyncflowError("A signal is waited for by a task of its own.")
        left = math.inf if self.timeout is None else self.timeout - backend.waited(False)
        for value in await backend.receive_signal(is_last_call=left <= 0):
            await without_blocking(mask_received, value, bool(self.signal_model))
            return value
        if left > 0:
            reason = f"{FOR_A_SIGNAL} `{self.task_id}`"
            raise PokeAgain(left + 1e-6, afresh=False, reason=reason, is_portable=True)
        failure = AirflowSkipException if self.soft_fail else AirflowSensorTimeout
        raise failure(f"the signal `{self.task_id}` did not come within {self.timeout:g} s")


def wait_for_signal(
    name: str,
    *,
    timeout: timedelta | float | None = None,
    soft_fail: bool = False,
    type: type | None = None,
    **options: Any,
) -> XComArg:
    """A task called `name`, whose result is the value that `engine.signal` sends under that name.

    At its `timeout` it fails, or with `soft_fail` is skipped. With a dataclass or a Pydantic model
    as its `type`, a value that does not fit is refused. The other options are any task's.
    """
    return SignalOperator(
        task_id=name, timeout=timeout, soft_fail=soft_fail, type=type, **options
    ).output

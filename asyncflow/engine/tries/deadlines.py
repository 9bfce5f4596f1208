"""A task's `total_timeout`, which runs from when it is ready, through its queueing and retries."""

from __future__ import annotations

import asyncio

from asyncflow.core.errors import TotalTimeout
from asyncflow.core.states import FAILED
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState

_LOOK_AGAIN = 0.01


class TaskDeadline:
    """It is made inside the instance's coroutine, and ends with that."""

    def __init__(self, run: RunState, instance: Instance, seconds: float) -> None:
        self._run, self._instance = run, instance
        self._reason = f"its total_timeout of {seconds:g} s has passed"
        now = run.shared.elapsed()
        self._set(seconds - (now - instance.start_total_timeout(now)))
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: self._timer.cancel())

    def _set(self, seconds: float) -> None:
        self._timer = self._run.shared.clock.set_deadline(seconds, self._expire)

    def _expire(self) -> None:
        instance, last = self._instance, self._instance.last_try
        if not instance.is_due:
            return
        if instance.open_try:
            self._set(_LOOK_AGAIN)  # A try that is already ending may still ask for a retry.
            instance.interrupt(TotalTimeout(self._reason))
            return
        if last and instance.has_had_a_try:
            instance.end_if_waiting(f"{self._reason}, and its last try ended with {last.reason}")
        else:
            instance.end_if_waiting(reason := f"{self._reason} before it could start", FAILED)
            instance.owe_callbacks(reason)
        self._run.on_failure(instance)

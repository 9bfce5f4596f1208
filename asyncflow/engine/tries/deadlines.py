"""A task's `total_timeout`, which runs from when it is ready, through its queueing and retries."""

from __future__ import annotations

import asyncio
from time import time

from asyncflow.core.errors import TotalTimeout
from asyncflow.core.states import FAILED
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.tries import Try
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.engine.tries.callbacks import call_back_task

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
            reason = f"{self._reason}, and its last try ended with {last.reason}"
        else:
            reason, now = f"{self._reason} before it could start", time()
            record = Try(instance.try_number, last, now, now, FAILED, error=TotalTimeout(reason))
            self._run.spawn(self._call_back(record), instance.node.task_id)
        instance.end_if_waiting(reason, FAILED)
        self._run.on_failure(instance)

    async def _call_back(self, record: Try) -> None:
        try:
            await call_back_task(LocalBackend(self._run, self._instance, record))
        finally:
            self._run.on_coroutine_ended()

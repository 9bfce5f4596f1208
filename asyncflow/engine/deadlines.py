"""A task's `total_timeout`, which runs from when it is ready, through its queueing and retries."""

from __future__ import annotations

import asyncio
from time import time
from typing import TYPE_CHECKING

from asyncflow.core.errors import TotalTimeout
from asyncflow.core.states import FAILED
from asyncflow.engine.attempt import Attempt

if TYPE_CHECKING:
    from asyncflow.engine.instance import Instance

_LOOK_AGAIN = 0.01


class TaskDeadline:
    """It is made inside the instance's coroutine, and ends with that."""

    def __init__(self, instance: Instance, seconds: float) -> None:
        self._instance = instance
        self._reason = f"its total_timeout of {seconds:g} s has passed"
        since = (instance.flow.ready_since or {}).pop(
            (instance.node.task_id, instance.map_index), 0
        )
        self._set(seconds - (time() - since) if since else seconds)
        if task := asyncio.current_task():
            task.add_done_callback(lambda _: self._timer.cancel())

    def _set(self, seconds: float) -> None:
        self._timer = self._instance.flow.host.clock.set_deadline(seconds, self._expire)

    def _expire(self) -> None:
        instance, last = self._instance, self._instance.attempt
        if not instance.is_due():
            return
        if last and instance.is_in_a_try:
            self._set(_LOOK_AGAIN)  # A try that is already ending may still ask for a retry.
            if not last.interruption:
                last.interrupt(TotalTimeout(self._reason))
                instance.cancel_coroutine()
            return
        if last and instance.has_had_a_try:
            reason = f"{self._reason}, and its last try ended with {last.reason}"
        else:
            reason, last = f"{self._reason} before it could start", Attempt(instance)
            last.started = last.ended = time()
            last.error = TotalTimeout(reason)
        last.state = FAILED
        instance.flow.spawn(self._call_back(last), instance.node.task_id)
        instance.end_if_waiting(reason, FAILED)
        instance.flow.on_failure(instance)

    async def _call_back(self, attempt: Attempt) -> None:
        try:
            await attempt.wind_up()
        finally:
            self._instance.flow.on_coroutine_ended()

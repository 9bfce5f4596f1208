"""A task's `Limit`, as slots for each key.

A rate of N starts in a window is N slots, each given back one window after its try began. So it
holds for every stretch of that length, queues as any limit does, and is shared through a store.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from hashlib import sha256
from time import time
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import ArgumentError
from asyncflow.core.values import to_json_data
from asyncflow.engine import slots
from asyncflow.graph.limit import Limit
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.signatures import signature_of

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt


class Turn:
    """One try's turn under its task's limit."""

    def __init__(self, attempt: Attempt, limit: Limit) -> None:
        self._attempt = attempt
        self._limit = limit
        self._error: BaseException | None = None
        self._start: slots.Claim = ()
        self.claim: slots.Claim = ()
        try:
            key = ascii(to_json_data(limit.key and _key_of(attempt, limit.key)))
            if " at 0x" in key:
                raise ArgumentError("The key of its Limit must be plain data, such as a string.")
        except BaseException as error:
            self._error = error
            return
        # A key may be a secret, such as a caller's token, and a store would keep it.
        digest = sha256(key.encode()).hexdigest()[:32]
        limits, whose = attempt.flow.host.limits, " for its key" if limit.key else ""
        if limit.concurrency:
            name = f"its limit of {limit.concurrency} at once{whose}"
            self.claim = limits.keyed(("at once", str(limit.name), digest), name, limit.concurrency)
        if limit.rate and not attempt.is_restored:
            name = f"its limit of {limit.rate:g} in {limit.per:g} s{whose}"
            self._start = limits.keyed(("rate", str(limit.name), digest), name, limit.starts)
            self._start[0][0].linger = limit.window
            self.claim += self._start

    def begin(self) -> None:
        """As the try's code is about to run. What the key raised is the try's error."""
        if self._error:
            raise self._error
        if self._start:
            attempt = self._attempt
            attempt.open_claim = tuple(
                part for part in attempt.open_claim if part not in self._start
            )
            attempt.flow.host.in_background(self._sit_out_window())

    async def _sit_out_window(self) -> None:
        await self._attempt.clock.sleep(self._limit.window)
        slots.release(self._start)


def _key_of(attempt: Attempt, key: Callable[..., Any]) -> Any:
    """On an operator of its own, as the try renders its copy only once it has begun."""
    preview = type(attempt)(attempt.instance)
    preview.started, preview.is_over = time(), True
    token = current_try.set(preview)
    try:
        task: Any = preview.task
        if attempt.step.renders and not attempt.step.is_bare:
            task.render_template_fields(preview.context)
        return _call(key, task.named_arguments(preview.context), preview.context)
    finally:
        current_try.reset(token)


def _call(key: Callable[..., Any], arguments: Mapping[str, Any], context: Mapping[str, Any]) -> Any:
    signature = signature_of(key)
    known = [name for name in signature.named if name in arguments or name in context]
    if known or signature.takes_any_keyword:
        names = [*known, *arguments] if signature.takes_any_keyword else known
        return key(
            **{name: arguments[name] if name in arguments else context[name] for name in names}
        )
    for first in arguments.values():
        return key(first)
    raise ArgumentError("The key of its Limit needs an argument, and the task has none.")

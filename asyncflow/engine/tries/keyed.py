"""A task's `Limit`, as slots for each key.

A rate limit reuses the slot mechanism: each try takes a slot, which is returned one period after
the try started. So it holds over any such period, queues as any limit does, and is shared through
a store.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Any, TypeVar

from asyncflow.core.blocking import WouldBlock
from asyncflow.core.errors import ArgumentError
from asyncflow.core.values import to_json_data
from asyncflow.core.wording import listing
from asyncflow.engine.capacity import slots
from asyncflow.engine.state.shared import Shared
from asyncflow.engine.state.tries import Try
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.graph.limit import Limit
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.signatures import signature_of

T = TypeVar("T")


class KeyedClaim:
    """What one try needs under its task's limits. It gets all of that at once."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self.error: BaseException | None = None
        self._starts: dict[slots.Claim, float] = {}
        """For each rate, its slot and its window."""
        self.claim: slots.Claim = ()

    @classmethod
    async def of(cls, attempt: LocalBackend, limits: Iterable[Limit]) -> KeyedClaim:
        self = cls(attempt.shared)
        for limit in limits:
            found: str | BaseException = "None"
            if limit.key:
                found = await without_blocking(
                    key_of, attempt, limit.key, _text, fallback=attempt.off_loop
                )
            if isinstance(found, BaseException):
                self.error, self.claim, self._starts = found, (), {}
                break
            for name in str(limit.name), *limit.former_names:
                self._add(limit, name, found, is_new=not attempt.record.is_restored)
        self.claim = tuple(dict.fromkeys(self.claim))  # Limits of one name are one.
        return self

    def _add(self, limit: Limit, known_as: str, key: str, *, is_new: bool) -> None:
        # A key may be a secret, such as a caller's token, and a store would keep it.
        place = known_as, sha256(key.encode()).hexdigest()[:32]
        limits, whose = self._shared.limits, " for its key" if limit.key else ""
        if limit.concurrency:
            name = f"its limit of {limit.concurrency} at once{whose}"
            self.claim += limits.keyed(("at once", *place), name, limit.concurrency)
        if limit.rate and is_new:
            name = f"its limit of {limit.rate:g} in {limit.per:g} s{whose}"
            start = limits.keyed(("rate", *place), name, limit.starts)
            start[0][0].linger = self._starts[start] = limit.window
            self.claim += start

    def begin(self, held: slots.Claim) -> slots.Claim:
        """As the try's code is about to run. Returns what the try itself must give back."""
        for start, window in self._starts.items():
            self._shared.in_background(self._release_after(start, window))
        return tuple(part for part in held if (part,) not in self._starts)

    async def _release_after(self, start: slots.Claim, window: float) -> None:
        await self._shared.clock.sleep(window)
        slots.release(start)


def _text(key: Any) -> str:
    if " at 0x" in (text := ascii(to_json_data(key))):
        raise ArgumentError("The key of its Limit must be plain data, such as a string.")
    return text


def key_of(
    attempt: LocalBackend,
    function: Callable[..., Any],
    convert: Callable[[Any], T],
    is_strict: bool = False,
) -> T | BaseException:
    """On an operator of its own, as the try renders its copy only once it has begun.

    If `is_strict`, a function that names no argument may not stand for the first of several.
    """
    now = attempt.owner.bus.now()
    preview = LocalBackend.of(attempt.owner, attempt.instance, Try(attempt.number - 1, started=now))
    preview.is_over = True
    token = current_try.set(preview)
    try:
        task: Any = preview.task
        if attempt.step.renders and not attempt.step.bare:
            task.render_for_try(preview.context)
        arguments = task.named_arguments(preview.context)
        return convert(_call(function, arguments, preview.context, is_strict))
    except WouldBlock:
        raise
    except BaseException as error:
        return error
    finally:
        current_try.reset(token)


def _call(
    key: Callable[..., Any],
    arguments: Mapping[str, Any],
    context: Mapping[str, Any],
    is_strict: bool,
) -> Any:
    signature = signature_of(key)
    known = [name for name in signature.named if name in arguments or name in context]
    if known or signature.takes_any_keyword:
        names = [*known, *arguments] if signature.takes_any_keyword else known
        return key(
            **{name: arguments[name] if name in arguments else context[name] for name in names}
        )
    if not signature.original.parameters:
        return key()
    if is_strict and len(arguments) > 1:
        raise ArgumentError(f"Its key function must name some of {listing(arguments, 10)}.")
    for first in arguments.values():
        return key(first)
    raise ArgumentError("Its key function needs an argument, and the task has none.")

"""Refusing a call that waits for a limit which only callers that wait in turn could give back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AirflowFailException
from asyncflow.engine.capacity.slots import Claim, Slots

if TYPE_CHECKING:
    from asyncflow.engine.tries.attempt import Attempt

HeldUp = Mapping[Slots, Counter[tuple[object, Slots]]]


def _held_above(attempt: Attempt) -> Iterator[tuple[Slots, object]]:
    """The limits that its callers hold, also across child runs, each with its holder."""
    instance, run_callers = attempt.instance, attempt.shared.limits.run_callers
    while caller := instance.caller or run_callers.get(
        (instance.graph.info.dag_id, instance.graph.info.run_id)
    ):
        above: Any = (instance := caller).attempt
        yield from ((limit, above) for limit, _ in (above.open_claim if above else ()))


def _stuck(held_up: HeldUp, wanted: list[Slots]) -> set[Slots]:
    """The limits, from these on, that are full of callers which wait for one of the same."""
    stuck, pending = set[Slots](), list(wanted)
    while pending:
        if (limit := pending.pop()) not in stuck and len(held_up.get(limit, ())) >= limit.size:
            stuck.add(limit)
            pending += (other for _, other in held_up.get(limit, ()))
    while loose := {
        limit
        for limit in stuck
        if len({who for who, other in held_up.get(limit, ()) if other in stuck}) < limit.size
    }:
        stuck -= loose
    return stuck


@contextmanager
def holding_up_callers(attempt: Attempt, claim: Claim) -> Iterator[None]:
    """While a call waits for that claim."""
    held_up, wanted = attempt.shared.limits.held_up, [limit for limit, _ in claim]
    waits = [(held, (who, limit)) for held, who in _held_above(attempt) for limit in wanted]
    for held, wait in waits:
        held_up.setdefault(held, Counter())[wait] += 1
    if waits and (stuck := _stuck(held_up, wanted).intersection(wanted)):
        attempt.refusal = AirflowFailException(
            f"it could never start: it needs room in {stuck.pop().name}, and all of that is held "
            "by its own callers, or by others whose calls wait as it does"
        )
    try:
        yield
    finally:
        for held, wait in waits:
            held_up[held][wait] -= 1
            if not held_up[held][wait]:
                del held_up[held][wait]
            if not held_up[held]:
                del held_up[held]

"""Which losses among a mapped task's instances its downstreams get to hear of."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AirflowFailException
from asyncflow.core.rules import FAILED, FAILURE, SUCCESS, UPSTREAM_FAILED, Role, Tally

if TYPE_CHECKING:
    from asyncflow.engine.state.mapping import Fan, Member

_ANY_FAILURE = sum(role.shifted(FAILURE) for role in Role)


class Tolerance:
    def __init__(self, fan: Fan, size: int) -> None:
        self._fan = fan
        most = fan.node.task._bounds.max_failures
        self._allowed = int(most * size + 1e-9) if isinstance(most, float) else most
        self._failures = 0
        self._must_stop = False
        above: Any = (fan.graph.tasks[index] for index in fan.node.upstream)
        self._above: list[Fan] = [f for f in above if f.node.is_paired_with(fan.node)]
        """Its upstreams in its own mapped group or feed."""
        self.complaint = ""
        """Set once too many have failed."""

    def weigh(self, member: Member, bit: Tally) -> tuple[Tally, Tally]:
        """What an end other than success counts as: for most, and for who takes the outcomes."""
        fan = self._fan
        for other in self._above:
            self.complaint = self.complaint or (
                other.tolerance.complaint if other.tolerance else ""
            )
        cause = member.seen & _ANY_FAILURE if bit == UPSTREAM_FAILED else member.seen
        # Otherwise it is the whole task that was stopped, skipped or kept from running.
        is_own = bit == FAILED or member.has_had_a_try or (cause and not fan.seen & FAILURE)
        if self.complaint or fan.graph.was_stopped(member) or not is_own:
            return bit, bit
        if bit & FAILURE and self._allowed is not None:
            self._failures += 1
            if self._failures <= self._allowed:
                return SUCCESS, SUCCESS
            self._give_up()
            return FAILED, FAILED
        if bit == UPSTREAM_FAILED and not any(other.bits() & FAILURE for other in self._above):
            return SUCCESS, SUCCESS  # The failure above it was within that task's max_failures.
        return bit, SUCCESS

    def _give_up(self) -> None:
        fan = self._fan
        self.complaint = (
            f"{self._failures:,} of the instances of `{fan.node.task_id}` failed, which is past "
            f"its max_failures of {fan.node.task._bounds.max_failures}"
        )
        self._must_stop = fan.graph.can_run

    def enforce(self) -> None:
        """Once the failure that was one too many has been heard, stop the rest."""
        if self._must_stop:
            self._must_stop = False
            cause = AirflowFailException(f"stopped, as {self.complaint}")
            self._fan.graph.run().sweep(self._fan.cut_short(cause))

"""Which losses among a mapped task's instances its downstreams get to hear of."""

from __future__ import annotations

from asyncflow.core.errors import AirflowFailException
from asyncflow.core.rules import FAILED, FAILURE, SUCCESS, UPSTREAM_FAILED, Tally
from asyncflow.graph.task import Task


class Tolerance:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._failures = 0
        self._cause: Exception | None = None
        self.complaint = ""
        """Set once too many have failed, here or in a task above that has the same items."""

    def heed(self, above: Tolerance | None) -> None:
        self.complaint = self.complaint or (above.complaint if above else "")

    def weigh(self, bit: Tally, size: int, *, is_lost_above: bool) -> tuple[Tally, Tally]:
        """What one instance's own loss counts as: for most, and for who takes the outcomes."""
        if self.complaint:
            return bit, bit
        if bit & FAILURE and (most := self._task._bounds.max_failures) is not None:
            self._failures += 1
            if self._failures <= (most * size + 1e-9 if isinstance(most, float) else most):
                return SUCCESS, SUCCESS
            self._give_up()
            return FAILED, FAILED
        if bit == UPSTREAM_FAILED and not is_lost_above:
            return SUCCESS, SUCCESS  # The failure above it was within that task's max_failures.
        return bit, SUCCESS

    def _give_up(self) -> None:
        self.complaint = (
            f"{self._failures:,} of the instances of `{self._task.task_id}` failed, which is past "
            f"its max_failures of {self._task._bounds.max_failures}"
        )
        self._cause = AirflowFailException(f"stopped, as {self.complaint}")

    def take_cause(self) -> Exception | None:
        """Why the other instances are to be stopped. It is given once."""
        cause, self._cause = self._cause, None
        return cause

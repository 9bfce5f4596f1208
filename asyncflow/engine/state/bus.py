"""A run's bus: the one place where a state changes, and from which everything hears of it."""

from __future__ import annotations

from time import monotonic, time
from typing import TYPE_CHECKING, Any

from asyncflow.core.events import Event
from asyncflow.core.rules import BIT
from asyncflow.core.states import MOVES, RUNNING, DagRunState, TaskInstanceState
from asyncflow.engine.state.event_log import EventLog

if TYPE_CHECKING:
    from asyncflow.engine.state.instance import Instance
    from asyncflow.engine.state.journal import Journal

_LOOK_AGAIN = 0.05
"""Seconds between looks at the wall clock, which jumps when it is set or the machine sleeps."""


class Bus(EventLog):
    """Publishing is synchronous and never waits. An instance's subscribers are in the plan."""

    journal: Journal | None = None
    """Set while the run is stored, and this engine owns it."""
    _next_look: float = 0.0
    _epoch: float = 0.0
    """What to add to the monotonic clock, as the wall clock stood at its furthest."""

    def now(self) -> float:
        """The run's time: the wall clock's, but if that steps back, this goes on as it was."""
        if (steady := monotonic()) >= self._next_look:
            self._next_look = steady + _LOOK_AGAIN
            if (epoch := time() - monotonic()) > self._epoch:
                self._epoch = epoch
        return steady + self._epoch

    def go_on_from(self, moment: float) -> None:
        """Its time is no earlier than this, which it has already seen."""
        if (epoch := moment - monotonic()) > self._epoch:
            self._epoch = epoch

    def publish(self, instance: Instance, state: TaskInstanceState | None, reason: str) -> None:
        if instance.is_detached:
            return
        node = instance.node
        if state not in MOVES[instance.state]:
            raise RuntimeError(f"`{node.task_id}` cannot go from {instance.state} to {state}.")
        instance.state = state
        steady = monotonic()  # `now` and `_add`, written out: this is the hottest path.
        instance.event = event = Event(
            self._dag_id,
            self._run_id,
            node.task_id,
            instance.map_index,
            instance.try_number,
            state,
            reason,
            steady + self._epoch if steady < self._next_look else self.now(),
            len(self.history) + self.earlier + 1,
        )
        self.history.append(event)
        if self._readers or self._outside.callbacks:
            self._announce(event)
        if state is RUNNING:
            instance.announce_start()
        elif state in BIT:
            instance.announce_end(BIT[state])
        if self.journal:  # Last, so that a downstream's start makes it into the same commit.
            self.journal.note(instance)

    def publish_run(self, state: DagRunState, reason: str = "") -> None:
        self.run_state, self.run_reason = state, reason
        self._add(None, -1, 0, state, reason, None)

    def emit(self, instance: Instance, data: Any) -> None:
        node = instance.node
        self._add(node.task_id, instance.map_index, instance.try_number, instance.state, "", data)
        if self.journal:
            self.journal.note_events(self)

    def _add(
        self, task_id: str | None, index: int, try_number: int, state: Any, reason: str, data: Any
    ) -> None:
        number = len(self.history) + self.earlier + 1
        event = Event(
            self._dag_id,
            self._run_id,
            task_id,
            index,
            try_number,
            state,
            reason,
            self.now(),
            number,
            data,
        )
        self.history.append(event)
        if self._readers or self._outside.callbacks:
            self._announce(event)

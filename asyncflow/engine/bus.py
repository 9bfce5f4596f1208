"""A run's bus: the one place where a state changes, and from which everything hears of it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from time import time
from typing import TYPE_CHECKING

from asyncflow.core.events import Event
from asyncflow.core.rules import BIT
from asyncflow.core.states import MOVES, RUNNING, DagRunState, TaskInstanceState

if TYPE_CHECKING:
    from asyncflow.engine.instance import Instance
    from asyncflow.engine.subscribers import Subscribers

_READ_WITHOUT_PAUSE = 1024


class Bus:
    """Publishing is synchronous and never waits. An instance's subscribers are in the plan."""

    __slots__ = (
        "_dag_id",
        "_outside",
        "_readers",
        "_run_id",
        "history",
        "run_state",
    )

    def __init__(self, dag_id: str, run_id: str, outside: Subscribers[Event]) -> None:
        self._dag_id = dag_id
        self._run_id = run_id
        self._outside = outside
        self._readers: list[asyncio.Future[None]] = []
        self.history: list[Event] = []
        self.run_state = DagRunState.QUEUED

    def publish(self, instance: Instance, state: TaskInstanceState | None, reason: str) -> None:
        node = instance.node
        if state not in MOVES[instance.state]:
            raise RuntimeError(f"`{node.task_id}` cannot go from {instance.state} to {state}.")
        instance.state = state
        instance.event = event = Event(
            self._dag_id,
            self._run_id,
            node.task_id,
            instance.map_index,
            instance.try_number,
            state,
            reason,
            time(),
        )
        self.history.append(event)
        if self._readers or self._outside.callbacks:
            self._announce(event)
        if state is RUNNING:
            instance.announce_start()
        elif state in BIT:
            instance.announce_end(BIT[state])

    def publish_run(self, state: DagRunState, reason: str = "") -> None:
        self.run_state = state
        event = Event(self._dag_id, self._run_id, None, -1, 0, state, reason, time())
        self.history.append(event)
        self._announce(event)

    @property
    def run_has_ended(self) -> bool:
        return self.run_state in (DagRunState.SUCCESS, DagRunState.FAILED)

    def _announce(self, event: Event) -> None:
        while self._readers:
            if not (reader := self._readers.pop()).done():
                reader.set_result(None)
        if self._outside.callbacks:
            self._outside.notify(event)

    async def read(self) -> AsyncIterator[Event]:
        """A reader is only a position in the history, so a slow one costs nothing."""
        position = 0
        while position < len(self.history) or not self.run_has_ended:
            if position == len(self.history):
                self._readers.append(asyncio.get_running_loop().create_future())
                await self._readers[-1]
            yield self.history[position]
            position += 1
            if not position % _READ_WITHOUT_PAUSE:
                await asyncio.sleep(0)

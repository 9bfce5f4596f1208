"""The code of a run's tries that has been told to stop, and may still be running."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from asyncflow.engine.capacity.subtasks import THREAD_WAIT, Subtasks, wait_for_all

if TYPE_CHECKING:
    from asyncflow.engine.state.saved import Place


class StoppedCode(dict["Place", dict[int, Subtasks]]):
    """By task and map index."""

    def note(self, subtasks: Subtasks, *places: Place) -> None:
        for place in places:
            self.setdefault(place, {})[id(subtasks)] = subtasks

    def running(self, places: Collection[Place] | None = None) -> Iterator[asyncio.Future[Any]]:
        for place in self if places is None else places:
            for subtasks in self.get(place, {}).values():
                yield from subtasks

    async def wait(self, places: Collection[Place] | None = None) -> bool:
        """Returns whether it has all stopped within `THREAD_WAIT`."""
        return await wait_for_all(lambda: self.running(places), THREAD_WAIT)

"""Finding the commands that a dead engine's tries have left running."""

from __future__ import annotations

import asyncio

from asyncflow.engine.state.shared import Shared
from asyncflow.runtime.orphans import marked_processes


class Orphans:
    """A search looks at every process, so the tries that ask at about the same time share one."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._next: asyncio.Task[set[str]] | None = None
        self._free_at = 0.0

    async def marks(self) -> set[str]:
        """From a search that begins after this call."""
        self._next = self._next or self._shared.in_background(self._search())
        return await asyncio.shield(self._next)

    async def _search(self) -> set[str]:
        now = self._shared.loop.time
        while (left := self._free_at - now()) > 0:
            await asyncio.sleep(min(left, 0.02))
        self._next, began = None, now()
        self._free_at = float("inf")
        try:
            return set((await self._shared.threads.run(marked_processes)).values())
        finally:  # So that searching takes a quarter of the time at most.
            self._free_at = now() + min(3 * (now() - began), 1)

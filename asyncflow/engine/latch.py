"""`asyncio.Event` at a fraction of its cost, as every run has one."""

import asyncio


class Latch:
    __slots__ = ("_is_set", "_waiters")

    def __init__(self) -> None:
        self._is_set = False
        self._waiters: dict[asyncio.Future[None], None] = {}

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        self._is_set = True
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def clear(self) -> None:
        self._is_set = False

    async def wait(self) -> None:
        if not self._is_set:
            self._waiters[waiter := asyncio.get_running_loop().create_future()] = None
            try:
                await waiter
            finally:
                del self._waiters[waiter]

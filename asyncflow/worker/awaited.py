"""The calls of other tasks that a try in a worker awaits. The engine makes them."""

import asyncio
import threading
from functools import partial
from itertools import count
from typing import Any

from asyncflow.runtime.awaiting import awaits_only_calls
from asyncflow.runtime.timeout_watch import TimeoutWatch
from asyncflow.worker.calls import Caller
from asyncflow.worker.loop import SideLoop

_LOOK_AGAIN = 0.5
_MAY_BE_IDLE = "asyncflow-", "asyncio_", "ThreadPoolExecutor"


class AwaitedCalls:
    def __init__(self, caller: Caller, loop: SideLoop) -> None:
        self._caller, self._loop = caller, loop
        self._watch: TimeoutWatch | None = None
        self._earlier_threads = threading.enumerate()
        self._numbers = count()
        self._open: set[int] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def make(self, method: str, *args: Any) -> Any:
        self._open.add(number := next(self._numbers))
        self._look_later()
        is_aside = asyncio.current_task() not in self._loop.tasks
        if is_aside and not self._watch:
            own = next(iter(self._loop.tasks), None)
            self._watch = TimeoutWatch(own, partial(self._caller.tell, "remote.note_timeout"))
        try:
            return await self._caller.acall("remote.await_call", number, is_aside, method, *args)
        except asyncio.CancelledError:
            self._caller.tell("remote.give_up", number)
            is_aside = False
            raise
        finally:
            if is_aside and self._watch:
                self._watch.note_end()
            self._open.remove(number)
            self._look_later()

    def _look_later(self) -> None:
        if self._open and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LOOK_AGAIN, self._look)

    def _has_threads(self) -> bool:
        """Any of the try's that stopping the worker would cut off."""
        started = set(threading.enumerate()).difference(self._earlier_threads)
        return not all(each.name.startswith(_MAY_BE_IDLE) for each in started)

    def _look(self) -> None:
        """The engine may park a run whose tries await nothing else, and cannot see their frames."""
        self._timer = None
        if self._open and awaits_only_calls(asyncio.all_tasks()) and not self._has_threads():
            self._caller.tell("remote.note_idle", self._open)
        else:
            self._look_later()

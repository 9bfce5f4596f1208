"""A run's inbox: messages from outside, by name, each of which is received once."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from asyncflow.core.copying import copy_for_use, isolate
from asyncflow.core.errors import InputError, RunNotFound, SignalTooLate
from asyncflow.engine.control.history import History
from asyncflow.engine.control.watches import Watch
from asyncflow.engine.state.phases import GOING, IDLE
from asyncflow.engine.state.renewal import renewed
from asyncflow.engine.state.run import RunState
from asyncflow.graph.inputs import validated
from asyncflow.runtime.calls import without_blocking

if TYPE_CHECKING:
    from asyncflow.engine.state.saved import Call
    from asyncflow.graph.dag import DAG

RECEIVER, EXPECTS = "ti.receive", "expects"
"""The id of the task that waits for a message, and the key of the XCom that says for which."""


class Receiver(Struct, frozen=True):
    watch: Watch
    model: type | None
    load: DAG
    """Whose classes it has."""

    def read(self, value: Any) -> Any:
        """Its own copy, or the `InputError` if it does not fit."""
        value = renewed(value, self.load)
        try:
            return validated(self.model, value, "message") if self.model else copy_for_use(value)
        except InputError as error:
            return error


class Inbox:
    def __init__(self, run: RunState) -> None:
        self.unread: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        self.sent: dict[int, float] = {}
        """When each came, of those that may yet be received."""
        self.last = 0
        """The number of the latest that has come."""
        self.keys: set[tuple[str, str]] = set()
        self.receivers: defaultdict[str, dict[int, Receiver]] = defaultdict(dict)
        """Those that wait, by the order in which they were called."""
        calls = (each.call for task in run.graph.called for each in task.members.values())
        self.taken = {call.message[1] for call in calls if call.message}
        self.held: dict[int, Any] = {}
        """Those that may yet be given back."""
        self.sealed: dict[str, int] = {}
        """By name, the number of the latest that has been stored again, encrypted."""
        self.turn = asyncio.Lock()

    def add(self, number: int, name: str, sent: float, value: Any) -> None:
        self.last = number
        if number not in self.taken:
            self.unread[name][number], self.sent[number] = value, sent

    def wake(self, name: str) -> None:
        for receiver in self.receivers.get(name, {}).values():
            receiver.watch.fire()

    def refuse_if_unfit(self, name: str, value: Any) -> None:
        """If those who wait for it would all pass it over."""
        read = [each.read(value) for each in self.receivers.get(name, {}).values()]
        if read and all(isinstance(each, InputError) for each in read):
            raise read[0]


def inbox_of(run: RunState) -> Inbox:
    run.inbox = run.inbox or Inbox(run)
    inbox: Inbox = run.inbox
    return inbox


def has_ended(run_id: str) -> SignalTooLate:
    return SignalTooLate(f"The run {run_id} has ended, so it takes no more messages.")


class Inboxes:
    """Those of runs in memory."""

    def __init__(self, history: History) -> None:
        self._history = history

    async def send(self, dag_id: str, run_id: str, name: str, value: Any, key: str | None) -> bool:
        if (run := self._history.get(dag_id, run_id)) is None:
            raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")
        inbox = inbox_of(run)
        async with inbox.turn:
            if key is not None and (name, key) in inbox.keys:
                return False
            value = await without_blocking(isolate, value, fallback=run.shared.io_threads.run)
            if run.phase not in (*GOING, IDLE):
                raise has_ended(run_id)
            inbox.refuse_if_unfit(name, value)
            inbox.keys.update(() if key is None else [(name, key)])
            inbox.add(inbox.last + 1, name, run.bus.now(), value)
        inbox.wake(name)
        return True

    def watch(self, run: RunState, name: str, turn: int, model: type | None, load: DAG) -> Watch:
        def remove(watch: Watch) -> None:
            if turn in receivers and receivers[turn].watch is watch:
                del receivers[turn]
                if inbox.unread[name]:
                    inbox.wake(name)

        receivers = (inbox := inbox_of(run)).receivers[name]
        receivers[turn] = Receiver(watch := Watch(remove), model, load)
        return watch

    async def take(
        self, run: RunState, name: str, turn: int, call: Call, note: Callable[[str], object]
    ) -> list[Any]:
        """In a list, the oldest that fits and is for no earlier receiver. The call notes which."""
        inbox = inbox_of(run)
        async with inbox.turn:
            await self._fetch(run, inbox)
        unread, receivers = inbox.unread[name], inbox.receivers[name]
        ahead = [receivers[each] for each in sorted(receivers) if each < turn]
        for number, value in unread.items():
            if call.due is not None and inbox.sent[number] > call.due:
                break  # No engine was there to time it out.
            fitting = (each for each in ahead if not isinstance(each.read(value), InputError))
            if earlier := next(fitting, None):
                ahead.remove(earlier)
            elif isinstance(own := receivers[turn].read(value), InputError):
                note(f"A message `{name}` is passed over. {own}")
            else:
                call.message, inbox.held[number] = (name, number), unread.pop(number)
                inbox.taken.add(number)
                return [own]
        return []

    def give_back(self, run: RunState, call: Call) -> None:
        """Its receiver was cancelled before it saw the message."""
        inbox = inbox_of(run)
        if call.message and (number := call.message[1]) in inbox.held:
            name, call.message, call.is_void = call.message[0], None, True
            inbox.taken.remove(number)
            unread = {number: inbox.held.pop(number), **inbox.unread[name]}
            inbox.unread[name] = dict(sorted(unread.items()))
            inbox.wake(name)

    def let_go(self, run: RunState, call: Call) -> None:
        """Its receiver has it."""
        if call.message:
            (inbox := inbox_of(run)).held.pop(call.message[1], None)
            inbox.sent.pop(call.message[1], None)

    async def _fetch(self, run: RunState, inbox: Inbox) -> None:
        """Those that a store has, and it has yet to see."""

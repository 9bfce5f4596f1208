"""A run's inbox: messages from outside, by name, each of which is received once."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from asyncflow.core.copying import copy_for_use, isolate
from asyncflow.core.errors import InputError, RunNotFound, SignalTooLate
from asyncflow.core.states import FINISHED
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
        members = (each for task in run.graph.called for each in task.members.values())
        # One that a crash has cut off may have had its message, but has passed it to nobody.
        self.taken = {e.call.message[1] for e in members if e.call.message and e.state in FINISHED}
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

    async def refuse_if_unfit(self, run: RunState, name: str, value: Any) -> None:
        """If those who wait for it would all pass it over."""
        for receiver in (waiting := list(self.receivers.get(name, {}).values())):
            own = await without_blocking(receiver.read, value, fallback=run.shared.io_threads.run)
            if not isinstance(own, InputError):
                return
        if waiting:
            raise own

    def first_for(
        self, receivers: list[Receiver], name: str, due: float | None
    ) -> tuple[list[InputError], tuple[int, Any] | None]:
        """For the last receiver: why it passes messages over, and the one that it is to have."""
        (*ahead, last), problems = receivers, list[InputError]()
        for number, value in self.unread[name].items():
            if due is not None and self.sent[number] > due:
                break  # No engine was there to time it out.
            fitting = (each for each in ahead if not isinstance(each.read(value), InputError))
            if earlier := next(fitting, None):
                ahead.remove(earlier)
            elif isinstance(own := last.read(value), InputError):
                problems.append(own)
            else:
                return problems, (number, own)
        return problems, None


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
            await inbox.refuse_if_unfit(run, name, value)
            if run.phase not in (*GOING, IDLE):
                raise has_ended(run_id)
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
            waiting = inbox.receivers[name]
            receivers = [waiting[each] for each in sorted(waiting) if each <= turn]
            problems, found = await without_blocking(inbox.first_for, receivers, name, call.due)
        for problem in problems:
            note(f"A message `{name}` is passed over. {problem}")
        if not found:
            return []
        number, own = found
        call.message, inbox.held[number] = (name, number), inbox.unread[name].pop(number)
        inbox.taken.add(number)
        return [own]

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

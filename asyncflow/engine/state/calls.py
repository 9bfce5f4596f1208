"""The instances that a task's code has made with `.call`, and each caller's record of them.

A called task is no part of the plan. It joins the run's graph at its first call, and has no edges.
Its function and its arguments are not stored, so a restored call lies dormant until its caller
makes it again.
"""

from __future__ import annotations

from asyncio import Future
from collections import Counter
from collections.abc import Iterable
from threading import Lock
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AirflowSkipException
from asyncflow.core.events import Event
from asyncflow.core.rules import BIT, UNFINISHED, Tally, Verdict
from asyncflow.core.states import FAILED, FINISHED, SKIPPED, SUCCESS, TaskInstanceState
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan, Member, summarise
from asyncflow.engine.state.saved import Call, InstanceSnapshot, Place
from asyncflow.engine.state.stopping import await_stop
from asyncflow.graph.outputs import Items
from asyncflow.graph.plan import Node

if TYPE_CHECKING:
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.program import Step
    from asyncflow.engine.state.graph import InstanceGraph

RUN_SUFFIX = ".run"
"""After a DAG's id, it makes the id of the task whose calls are runs of that DAG."""
_AHEAD = 2**20
"""Added to a call's weight, so that work which has begun is finished first."""
_naming = Lock()
"""Calls in several threads may ask for their identities at once."""


class Ledger:
    """One instance's calls, over all its tries."""

    __slots__ = ("_identities", "_repeats", "calls", "last_order", "root", "unfinished", "waiters")

    def __init__(self) -> None:
        self.calls: list[Called] = []
        self.unfinished: dict[Called, None] = {}
        self.last_order = 0
        self.root: Place = "", -1
        """That of its instance, once that has made a call in this engine."""
        self.waiters: dict[Called, Future[None]] = {}
        """Those of the try that is making calls."""
        self._identities: list[str] = []
        self._repeats: Counter[tuple[str, bytes]] = Counter()

    def knows_identity(self, position: int) -> bool:
        return position < len(self._identities)

    def identity_at(self, position: int, caller: Instance) -> str:
        """A call is known by its caller, its key and, unless `keyed`, how many such came before."""
        if not self.knows_identity(position):
            from asyncflow.core.fingerprints import fingerprint

            above = caller.graph.info.first_id(caller.node.task_id), caller.identity()
            with _naming:
                for each in self.calls[len(self._identities) : position + 1]:
                    name = each.node.task_id, each.call.key
                    self._repeats[name] = 1 if each.call.is_keyed else self._repeats[name] + 1
                    self._identities.append(fingerprint((above, name, self._repeats[name])).hex())
        return self._identities[position]

    def stop(self, graph: InstanceGraph, reason: str) -> Sliceable:
        stopped = list(self.unfinished)
        for each in stopped:
            each.stop(reason)
            yield
        await_stop(graph.run(), [each for each in stopped if each.coroutine])

    def forget(self) -> Sliceable:
        """They stay in the run, to be looked at."""
        for each in self.calls:
            each.fan.count(each, -1)
            each.call.caller, each.fan.has_forgotten = None, True
            each.save()
            yield


class Called(Member):
    __slots__ = ("arguments", "call", "is_stopping", "ledger", "position")
    fan: CalledTask

    def __init__(self, fan: CalledTask, map_index: int, ledger: Ledger, call: Call) -> None:
        Instance.__init__(self, fan.graph, fan.node, fan.step)
        self.fan, self.map_index, self.is_stopping = fan, map_index, False
        self.ledger, self.call = ledger, call
        self.position = len(ledger.calls)
        """In its ledger."""
        self.arguments: Any = None

    @property
    def origin(self) -> Call:
        return self.call

    @property
    def caller(self) -> Instance | None:
        name, index = self.call.caller or ("", -1)
        position = self.graph.positions.get(name)
        task = None if position is None else self.graph.tasks[position]
        return task.members.get(index) if isinstance(task, Fan) else task

    @property
    def root(self) -> Place:
        return self.ledger.root

    @property
    def was_cleared(self) -> bool:
        return self.fan.has_forgotten

    def identity(self) -> int | str:
        """Its index will not do, as a caller that is cleared makes its calls at new ones."""
        line: list[tuple[Called, Instance]] = []
        each: Instance = self
        while isinstance(each, Called) and (caller := each.caller):
            line.append((each, caller))
            if each.ledger.knows_identity(each.position):
                break
            each = caller
        found: int | str = self.map_index
        for call, caller in reversed(line):  # From the top, as calls may nest to any depth.
            found = call.ledger.identity_at(call.position, caller)
        return found

    def own_item(self) -> Any:
        """A copy of its arguments."""
        arguments, copier = self.arguments
        return copier(arguments) if copier else arguments

    @property
    def latest(self) -> Called:
        return self.fan.members[self.map_index]

    @property
    def child_run_id(self) -> str:
        """No other parent gives it, not even one that has the id of a pruned run."""
        from hashlib import sha256

        info, call = self.graph.info, f"{self.node.task_id}__{self.map_index}"
        origin = sha256(f"{info.dag_id}/{info.run_id}/{info.created!r}/{call}".encode()).hexdigest()
        name = f"{info.dag_id}__{info.run_id}__{call}__{origin[:8]}"
        return name if len(name) <= 200 and name.isascii() else origin

    @property
    def is_dormant(self) -> bool:
        return self.verdict is None and self.state not in FINISHED

    @property
    def has_result(self) -> bool:
        return self.state is SUCCESS and not self.call.is_void

    @property
    def was_followed(self) -> bool:
        """Whether its caller has made another call since it took this one's end."""
        return self.call.taken_at is not None and len(self.ledger.calls) > self.call.taken_at

    def count_in(self) -> None:
        self.fan.count(self, 1)
        if self.state not in FINISHED:
            self.ledger.unfinished[self] = None

    def begin(self, step: Step, arguments: Any, verdict: Verdict) -> None:
        self.step, self.arguments, self.verdict = step, arguments, verdict
        self.start()

    def heir(self) -> Called:
        """It takes this one's place, and waits with fresh retries."""
        heir = Called(self.fan, self.map_index, self.ledger, self.call)
        self.fan.members[self.map_index], heir.position = heir, self.position
        heir.step, heir.last_try, heir.predecessor = self.step, self.last_try, self.coroutine
        heir.try_number = heir.cleared_at = heir.forgiven = self.try_number
        self.fan.count(self, -1)
        self.ledger.unfinished.pop(self, None)
        if self.call.caller:
            self.ledger.calls[self.position] = heir
        self.graph.owed.pop(self, None)
        self.detach(spare=True)
        heir.count_in()
        return heir

    def stop(self, reason: str) -> None:
        self.is_stopping = True
        if not self.end_if_waiting(reason, SKIPPED):
            self.interrupt(AirflowSkipException(reason))

    def interrupt(self, cause: BaseException) -> None:
        super().interrupt(cause)
        if self.is_dormant and (record := self.open_try):  # No coroutine will take that up.
            record.state = SKIPPED if isinstance(cause, AirflowSkipException) else FAILED
            record.reason, record.wait, record.ended = str(cause), None, self.graph.bus.now()
            self._end_between_tries(record.state, record.reason)
            if (name := self.node.task_id).endswith(RUN_SUFFIX):
                run = self.graph.run()
                run.storage.cancel_child(run, name.removesuffix(RUN_SUFFIX), self.child_run_id)

    def pick_up(self) -> None:
        """Only its caller can."""

    def see_to_callbacks(self) -> None:
        if self.arguments is not None:
            super().see_to_callbacks()

    def announce_start(self) -> None:
        """Nobody listens."""

    def announce_end(self, bit: Tally) -> None:
        ledger, self.is_counted = self.ledger, True
        self.call.order = ledger.last_order = ledger.last_order + 1
        del ledger.unfinished[self]
        if self.call.caller:
            counts = self.fan.counts
            counts[UNFINISHED] -= 1
            counts[bit] += 1
        if (waiter := ledger.waiters.pop(self, None)) and not waiter.done():
            waiter.set_result(None)

    def on_coroutine_ended(self, only_called_back: bool) -> None:
        if self.state in FINISHED:
            self.arguments = None
        Instance.on_coroutine_ended(self, only_called_back)


class CalledTask(Fan):
    """Its state is that of the calls which have not been forgotten."""

    __slots__ = ("counts", "has_forgotten")
    members: dict[int, Called]  # type: ignore[assignment]
    items: Items

    def __init__(self, graph: InstanceGraph, step: Step) -> None:
        weight = _AHEAD + step.task.priority_weight
        super().__init__(graph, Node(step.task, len(graph.tasks), {}, weight), step)
        members = self.members
        self.items = Items(0, lambda index: members[index].own_item())
        self.has_forgotten = False
        self.counts = dict.fromkeys((UNFINISHED, *BIT.values()), 0)

    def count(self, member: Called, change: int) -> None:
        if member.call.caller:
            self.counts[BIT.get(member.state, UNFINISHED)] += change

    def add(self, ledger: Ledger, call: Call) -> Called:
        index = self.items.length
        member = self.members[index] = Called(self, index, ledger, call)
        self.items.length = index + 1
        ledger.calls.append(member)
        ledger.unfinished[member] = None
        self.counts[UNFINISHED] += 1
        return member

    def restore_call(self, saved: InstanceSnapshot, call: Call) -> None:
        """They come in order. A call that had yet to be stored has left a gap."""
        graph = self.graph
        while len(self.members) < saved.map_index:
            index, reason = len(self.members), "its caller was interrupted before it began"
            source = graph.info.dag_id, graph.info.run_id, self.node.task_id, index
            event = Event(*source, 0, SKIPPED, reason, graph.info.created)
            self.restore_call(InstanceSnapshot(*source[2:], event, None, 0, 0), Call(None, b""))
        ledger = graph.ledger_of(call.caller) if call.caller else Ledger()
        member = self.members[saved.map_index] = Called(self, saved.map_index, ledger, call)
        self.items.length = len(self.members)
        member.restore(saved)
        self.has_forgotten |= call.caller is None and bool(call.key)
        ledger.calls.append(member)
        member.count_in()
        ledger.last_order = max(ledger.last_order, call.order)

    def move_to(self, graph: InstanceGraph) -> Sliceable:
        old, self.node.index = self.graph, len(graph.tasks)
        graph.add_called(self)
        for each in (self, *self.members.values()):
            each.graph = graph
            if owed := old.owed.get(each):
                graph.owed[each] = owed
            yield

    def judge(self) -> None:
        """It has no upstreams."""

    def bits(self) -> Tally:
        return sum(bit for bit, count in self.counts.items() if count) or BIT[SKIPPED]

    def summary(self) -> TaskInstanceState | None:
        return summarise(self.bits(), not self.counts[UNFINISHED], True)

    def states(self) -> set[str | None]:
        return {self.summary(), *(state for state in FINISHED if self.bits() & BIT[state])}

    def everyone(self, *, all: bool) -> Iterable[Instance]:
        return list(self.members.values())

"""Mapped tasks: a fan that expands into members.

A fan hears of its upstreams once for all its members, and speaks for them all to its downstreams.
So N instances above M cost N + M. Only within a mapped group do members hear of each other, each
of its own index. A member is made when it is first needed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from asyncflow.core import rules
from asyncflow.core.errors import AirflowTaskTerminated, MappingError, UndecodableValue
from asyncflow.core.rules import BIT, UNFINISHED, Role, Tally, Verdict, decide, tally_of
from asyncflow.core.states import (
    FAILED,
    FAILURES,
    FINISHED,
    RUNNING,
    SKIPPED,
    SUCCESS,
    UPSTREAM_FAILED,
    TaskInstanceState,
)
from asyncflow.core.values import Undecodable, copy_for_use
from asyncflow.engine.instance import Instance
from asyncflow.engine.pacer import AT_ONCE
from asyncflow.engine.tolerance import Tolerance
from asyncflow.graph.expansion import ProductExpansion
from asyncflow.graph.inputs import RunInput
from asyncflow.graph.outputs import RETURN_KEY, Outcomes

if TYPE_CHECKING:
    from asyncflow.core.outcomes import Outcome
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.program import Step
    from asyncflow.graph.plan import Node

_EXPANDED = Verdict(RUNNING, "it has been expanded")
_EMPTY = "it is mapped over an empty list"


class Member(Instance):
    __slots__ = ("fan",)

    def __init__(self, fan: Fan, map_index: int) -> None:
        super().__init__(fan.flow, fan.node, fan.step)
        self.fan = fan
        self.map_index = map_index
        self.waiting_for = fan.pairs

    def tally(self) -> Tally:
        fan = self.fan
        return tally_of(self.seen | fan.seen, self.waiting_for + fan.waiting_for - fan.pairs)

    def announce_start(self) -> None:
        if not self.fan.has_started:
            self.fan.has_started = True
            self.fan.announce_start()

    def announce_end(self, bit: Tally) -> None:
        if self.fan.items is None:  # Its list is being made anew. The expansion will ask again.
            return
        for link in self.node.links:
            if link.paired and (other := self.flow.instances[link.node]).mapped_items:
                other.at(self.map_index).hear(link.role, bit)
        self.fan.on_member_ended(self, bit)

    @property
    def mapped_items(self) -> Sequence[Any] | None:
        return self.fan.items or self.fan.earlier_items


class Fan(Instance):
    """Until it expands, or if it never does, it is itself the task's one instance."""

    __slots__ = (
        "_ended",
        "_judged",
        "_remaining",
        "_skips",
        "_states",
        "_told_reducers",
        "earlier_items",
        "has_started",
        "items",
        "members",
        "pairs",
        "stored_size",
        "tolerance",
    )

    def __init__(self, flow: Flow, node: Node, step: Step) -> None:
        super().__init__(flow, node, step)
        self.items: Sequence[Any] | None = None
        self.earlier_items: Sequence[Any] | None = None
        """For the members that go on while their list is made anew."""
        self.members: dict[int, Member] = {}
        self.pairs = node.waits_for_pairs
        """The part of `waiting_for` that each member hears of for itself."""
        self.stored_size: int | None = None
        """How many members it had before its run was resumed or cleared."""
        self.has_started = False
        self._remaining = 0
        self.tolerance: Tolerance | None = None
        self._states: Tally = 0
        self._ended: Tally = 0
        """The same, but with the failures that are tolerated as successes."""
        self._told_reducers: Tally = 0
        self._judged: Tally | None = None
        self._skips: dict[int, str] = {}

    async def _act_on(self, verdict: Verdict) -> None:
        if self.items is not None:
            return
        if verdict.state is not RUNNING:
            await super()._act_on(verdict)
        elif refusal := self.expand():
            self.flow.bus.publish(self, *refusal)
            if self.state is FAILED:
                self.flow.on_failure(self)

    def expand(self, *, alone: bool = False) -> tuple[TaskInstanceState, str] | None:
        """Expand it, and the rest of its group. If that cannot be, returns how it must end."""
        flow, expansion = self.flow, self.node.expansion
        assert expansion
        for output in expansion.outputs():
            state = flow.instance_of(output.operator.task_id).state
            if state in FAILURES or state is SKIPPED:
                reason = f"`{output.operator.task_id}`, which it is mapped over, is {state}"
                return SKIPPED if state is SKIPPED else UPSTREAM_FAILED, reason
        try:
            items = expansion.items(self._read)
        except (MappingError, UndecodableValue) as error:
            return FAILED, str(error)
        if not items:
            return SKIPPED, _EMPTY
        self._spread(items, alone)
        return None

    def expand_again(self) -> None:
        """If its list is being made anew, it expands when that is done."""
        if self.items is None and self.stored_size and self.node.expansion:
            sources = (output.operator.task_id for output in self.node.expansion.outputs())
            if self.flow.is_passive:
                self._spread(range(self.stored_size))
            elif all(self.flow.instance_of(name).summary() in FINISHED for name in sources):
                self.expand()

    def _spread(self, items: Sequence[Any], alone: bool = False) -> None:
        flow, group = self.flow, self.node.task.mapped_group
        together: Any = (
            [flow.instance_of(t.task_id) for t in group if t.task_id in flow.plan.positions]
            if group and not alone
            else [self]
        )
        fans: list[Fan] = [fan for fan in together if fan.state is None and fan.items is None]
        for fan in fans:
            fan._become(items)
        for fan in fans:
            fan._catch_up()

    def _read(self, output: Any) -> Any:
        if isinstance(output, RunInput):
            try:
                return output._within(self.flow.info.input)
            except AttributeError as error:
                raise MappingError(f"{output!r} cannot be read: {error}.") from None
        source = self.flow.instance_of(output.operator.task_id)
        if isinstance(output, Outcomes) and isinstance(source, Fan):
            return source.outcomes()
        values = source.values(output.key)
        for value in filter(lambda value: type(value) is Undecodable, values.values()):
            copy_for_use(value)
        return list(values.values()) if source.node.expansion else values.get(-1)

    def _become(self, items: Sequence[Any]) -> None:
        self.items, self._remaining = items, len(items)
        self.verdict, self._started, self.earlier_items = _EXPANDED, True, None
        if self._wake is not None:
            self._wake.cancel()
        surplus = [self.members.pop(index) for index in list(self.members) if index >= len(items)]
        for member in surplus:
            if member.attempt and member.is_in_a_try:
                member.attempt.interrupt(AirflowTaskTerminated("its list has become shorter"))
            member.detach()
        if (journal := self.flow.bus.journal) and not self.flow.is_passive:
            journal.note(self)
            if surplus:
                journal.drop_members(self, len(items))

    def _catch_up(self) -> None:
        kept = [member for member in self.members.values() if member.state in BIT]
        for member in kept:
            member.announce_end(BIT[member.state])
        for index, reason in self._skips.items():
            self.skip(reason, index)
        self.judge()

    def _fail_unless_ended(self, reason: str) -> None:
        if self.items is None:
            super()._fail_unless_ended(reason)

    def announce_end(self, bit: Tally) -> None:
        """Having no instances is no loss to a reducer, which gets an empty list."""
        if not (self.event and self.event.reason == _EMPTY):
            return super().announce_end(bit)
        for link in (link for link in self.node.links if link.paired):
            self.flow.instances[link.node].hear(link.role, bit, paired=True)
        return self._tell(bit, rules.SUCCESS)

    def on_upstream_ended(self, bit: Tally) -> None:
        self.hear(Role.UPSTREAM, bit)

    def hear(self, role: Role, bit: Tally, paired: bool = False) -> None:
        self.pairs -= role.one * paired
        super().hear(role, bit)

    def judge(self) -> None:
        if self.items is None:
            return super().judge()
        shared = tally_of(self.seen, self.waiting_for - self.pairs)
        if (
            shared != self._judged and not self.flow.is_passive
        ):  # This happens once for each state, however many events come.
            self._judged = shared
            settles_all = decide(self.node.rule, self.tally()) is not None
            if indexes := range(len(self.items)) if settles_all else list(self.members):
                self.flow.spawn(self._judge_members(indexes), self.node.task_id)
        return None

    async def _judge_members(self, indexes: Iterable[int]) -> None:
        try:
            for count, index in enumerate(indexes, 1):
                if not self._remaining or self.is_detached:
                    return
                self.at(index).judge()
                if not count % AT_ONCE:
                    await asyncio.sleep(0)
        finally:
            self.flow.on_coroutine_ended()

    def on_member_ended(self, member: Member, bit: Tally) -> None:
        self._remaining -= 1
        self._states |= bit
        for_reducers = bit
        if bit != rules.SUCCESS:
            self.tolerance = self.tolerance or Tolerance(self, len(self.items or ()))
            bit, for_reducers = self.tolerance.weigh(member, bit)
        if not (self._remaining and self._ended & bit and self._told_reducers & for_reducers):
            self._tell(bit, for_reducers)
        if self.tolerance:
            self.tolerance.enforce()

    def _tell(self, bit: Tally, for_reducers: Tally) -> None:
        self._ended |= bit
        self._told_reducers |= for_reducers
        node, instances = self.node, self.flow.instances
        listeners = [(link.node, link.role) for link in node.links if not link.paired]
        self.flow.unfinished -= not self._remaining
        for index, role in [*listeners, *((index, Role.UPSTREAM) for index in node.downstream)]:
            listener = instances[index]
            if self._remaining:
                listener.waiting_for += role.one  # It has not heard the last of us.
            is_reducer = node.task_id in listener.node.task._takes_outcomes_of
            listener.hear(role, for_reducers if is_reducer else bit)

    def outcomes(self) -> list[Outcome[Any]]:
        from asyncflow.core.outcomes import Outcome

        return [Outcome(index, *self._outcome_at(index)) for index in range(len(self.items or ()))]

    def _outcome_at(self, index: int) -> tuple[Any, TaskInstanceState | None, Any, str | None]:
        member, given = self.members.get(index), None
        with suppress(Exception):  # Then the instance has failed for the same reason.
            given = (self.items or ())[index]
        if isinstance(self.node.expansion, ProductExpansion) and given and len(given) == 1:
            (given,) = given.values()
        if member is None or member.event is None:
            return given, None, None, None
        value = copy_for_use(member.xcoms.get(RETURN_KEY)) if member.state is SUCCESS else None
        error = member.event.reason if member.state in FAILURES else None
        return given, member.state, value, error

    def end_if_waiting(self, reason: str, state: TaskInstanceState | None = None) -> None:
        if self.items is None:
            super().end_if_waiting(reason, state)
            for member in self.dormant():
                member.end_if_waiting(reason, state)
        elif self._remaining:
            for member in self.each(all=True):
                member.end_if_waiting(reason, state)

    def skip(self, reason: str, map_index: int) -> None:
        if self.items is None and map_index < 0:
            super().skip(reason, map_index)
        elif self.items is None:
            self._skips[map_index] = reason
        elif map_index < len(self.items):
            for member in self.each(all=True) if map_index < 0 else [self.at(map_index)]:
                member.skip(reason, map_index)

    def each(self, *, all: bool = False) -> Iterable[Instance]:
        if self.items is None:
            return (self,)
        return map(self.at, range(len(self.items))) if all else list(self.members.values())

    def dormant(self) -> Iterable[Instance]:
        return list(self.members.values()) if self.items is None else ()

    def made(self) -> Iterable[Instance]:
        return self.members.values()

    def unlink(self) -> None:
        self.members, self.tolerance = {}, None

    def at(self, map_index: int) -> Instance:
        if self.items is None or map_index < 0:
            return self
        if (member := self.members.get(map_index)) is None:
            member = self.members[map_index] = Member(self, map_index)
        return member

    def bits(self) -> Tally:
        if self.items is None:
            return super().bits()
        return self._ended | UNFINISHED if self._remaining else self._ended

    def summary(self) -> TaskInstanceState | None:
        if self.items is None:
            return self.state
        if self._remaining:
            return RUNNING if self.has_started or self._ended else None
        return next(
            state
            for state in (FAILED, UPSTREAM_FAILED, SUCCESS, SKIPPED)
            if self._ended & BIT[state]
        )

    def states(self) -> set[str | None]:
        if self.items is None:
            return {self.state}
        ended: set[str | None] = {state for state in FINISHED if self._states & BIT[state]}
        return ended | {self.summary()} if self._remaining else ended

    def values(self, key: str, indexes: Collection[int] | None = None) -> dict[int, Any]:
        members = map(
            self.members.get, range(len(self.items or ())) if indexes is None else indexes
        )
        return {m.map_index: xcoms[key] for m in members if m and key in (xcoms := m.xcoms)}

    @property
    def mapped_items(self) -> Sequence[Any] | None:
        return self.items

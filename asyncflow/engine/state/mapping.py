"""Mapped tasks: a fan that expands into members.

A fan hears of its upstreams once for all its members, and speaks for them all to its downstreams.
So N instances above M cost N + M. Only within a mapped group do members hear of each other, each
of its own index. A member is made when it is first needed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from asyncflow.core import rules
from asyncflow.core.blocking import MANY, may_block
from asyncflow.core.copying import copy_for_use
from asyncflow.core.errors import AirflowSkipException, MappingError, UndecodableValue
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
from asyncflow.core.values import Undecodable
from asyncflow.engine.capacity.pacer import AT_ONCE
from asyncflow.engine.state.instance import Instance
from asyncflow.graph.expansion import ProductExpansion
from asyncflow.graph.inputs import RunInput
from asyncflow.graph.outputs import RETURN_KEY, Items, Outcomes, is_mappable, items_of

if TYPE_CHECKING:
    from asyncflow.core.outcomes import Outcome
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.program import Step
    from asyncflow.engine.state.archive import Archive
    from asyncflow.engine.state.feeds import Batches
    from asyncflow.engine.state.graph import InstanceGraph
    from asyncflow.engine.state.saved import InstanceSnapshot
    from asyncflow.engine.state.tolerance import Tolerance
    from asyncflow.graph.plan import Node

_ANY_FAILURE = sum(role.shifted(rules.FAILURE) for role in Role)
_EXPANDED = Verdict(RUNNING, "it has been expanded")
EMPTY = "it is mapped over an empty list"
"""A store tells this skip from others by its text, so the text is part of the stored format."""
ARCHIVED_FROM = 64
"""A fan of fewer instances keeps them as they are."""


class Unexpandable(Exception):
    """Its arguments are the state that the mapped task ends in, and the reason."""


def summarise(ended: Tally, is_done: bool, has_started: bool) -> TaskInstanceState | None:
    """The one state of a mapped task whose instances have so far ended in these states."""
    if not is_done:
        return RUNNING if has_started or ended else None
    return next(each for each in (FAILED, UPSTREAM_FAILED, SUCCESS, SKIPPED) if ended & BIT[each])


def announce_ends(fans: Sequence[Fan]) -> Sliceable:
    """Those of members that had ended before their fan got its items."""
    ended: list[tuple[float, int, Member]] = []
    for member in chain.from_iterable(list(fan.members.values()) for fan in fans):
        member.fan.has_started |= member.has_had_a_try
        if member.event and member.state in BIT:
            ended.append((member.event.time, len(ended), member))
        yield
    # In the order that they ended, as what a failure counts as depends on those before it.
    for _, _, member in sorted(ended):
        if not member.is_counted:
            member.announce_end(BIT[member.state])
            member.fan.put_away_soon(member)
        yield


class Member(Instance):
    __slots__ = ("fan",)

    def __init__(self, fan: Fan, map_index: int) -> None:
        super().__init__(fan.graph, fan.node, fan.step)
        self.fan = fan
        self.map_index = map_index
        self.waiting_for, self.is_detached = fan.node.waits_for_pairs, fan.is_detached

    def tally(self) -> Tally:
        fan, pairs = self.fan, self.node.waits_for_pairs  # Both count these, and either may hear.
        return tally_of(self.seen | fan.seen, self.waiting_for + fan.waiting_for - pairs)

    def announce_start(self) -> None:
        if not self.fan.has_started:
            self.fan.has_started = True
            self.fan.announce_start()

    def announce_end(self, bit: Tally) -> None:
        if self.fan.items is None:  # Its list is being made anew. The expansion will ask again.
            return
        self.is_counted = True
        for link in self.node.links:
            other: Any = self.graph.tasks[link.node]
            if link.paired and other.items and not other.is_archived(self.map_index):
                other.at(self.map_index).hear(link.role, bit)
        self.fan.on_member_ended(self, bit)

    def on_coroutine_ended(self, only_called_back: bool) -> None:
        run = self.graph.run()  # It may end, and be let go of.
        super().on_coroutine_ended(only_called_back)
        if run and self.state in FINISHED:
            self.fan.put_away_soon(self)

    def stop_waiting_if_dropped(self) -> None:
        """Its task has ended without a list, so nobody can see it, or knows what it waits for."""
        if self.fan.items is None and self.fan.state in FINISHED and self.open_try:
            self.graph.cut_off.add(self)
            self.interrupt(AirflowSkipException("its list is gone"))

    def take_place_of(self, other: Any) -> None:
        super().take_place_of(other)
        self.fan = other.fan

    @property
    def mapped_items(self) -> Sequence[Any] | None:
        return self.fan.items or self.fan.earlier_items


class Fan(Instance):
    """Until it expands, or if it never does, it is itself the task's one instance."""

    __slots__ = (
        "_ended",
        "_judged",
        "_paired_above",
        "_remaining",
        "_skips",
        "_states",
        "_told_reducers",
        "archive",
        "batched_by",
        "earlier_items",
        "has_started",
        "items",
        "members",
        "pairs",
        "skipped_for",
        "stored_size",
        "tolerance",
    )
    is_fan, member_class = True, Member

    def __init__(self, graph: InstanceGraph, node: Node, step: Step) -> None:
        super().__init__(graph, node, step)
        self.items: Sequence[Any] | None = None
        self.earlier_items: Sequence[Any] | None = None
        """For the members that go on while their list is made anew."""
        self.members: dict[int, Member] = {}
        self.archive: Archive | None = None
        """It has those that `members` no longer does."""
        self.batched_by: tuple[Batches, ...] = ()
        self.skipped_for = ""
        """Why a branch has skipped them all."""
        self.pairs = node.waits_for_pairs
        """The part of `waiting_for` that each member hears of for itself."""
        self.stored_size = 0
        """How many members it had before its run was resumed or cleared."""
        self.has_started = False
        self._remaining = 0
        self.tolerance: Tolerance | None = None
        self._paired_above: Sequence[Fan] = ()
        """Its upstreams in its own mapped group or feed, once it has a tolerance."""
        self._states: Tally = 0
        self._ended: Tally = 0
        """The same, but with the failures that are tolerated as successes."""
        self._told_reducers: Tally = 0
        self._judged: tuple[Tally, int] | None = None
        self._skips: dict[int, str] = {}

    def expand(self, *, alone: bool = False) -> Sliceable:
        """Expand it, and the rest of its group. Raises `Unexpandable` before the first step."""
        assert self.node.expansion
        for source in self._sources():
            if source.state in FAILURES or source.state is SKIPPED:
                reason = f"`{source.node.task_id}`, which it is mapped over, is {source.state}"
                raise Unexpandable(SKIPPED if source.state is SKIPPED else UPSTREAM_FAILED, reason)
        try:
            can_run = self.graph.can_run
            items = (
                self.node.expansion.items(self._read_for_tries)
                if can_run
                else range(self.stored_size)
            )
        except (MappingError, UndecodableValue) as error:
            raise Unexpandable(FAILED, str(error)) from None
        if not items:
            raise Unexpandable(SKIPPED, EMPTY)
        return self._spread(items, alone)

    def expand_or_end(self) -> None:
        """Its verdict is to run."""
        try:
            if self.items is None:
                self.graph.run().sweep(self.expand())
        except Unexpandable as refusal:
            self.publish(*refusal.args)
            if self.state is FAILED:
                self.graph.run().on_failure(self)

    def expand_again(self) -> Sliceable:
        """If its list is being made anew, it expands when that is done."""
        is_listed = all(source.summary() in FINISHED for source in self._sources())
        if self.items is None and self.stored_size and is_listed:
            with suppress(Unexpandable):
                yield from self.expand()

    def expand_if_written(self) -> Sliceable:
        """A list that is written in the DAG has its instances from the start."""
        if self.items is None and self.state is None and not self._sources():
            with suppress(Unexpandable):
                yield from self.expand()

    def _sources(self) -> list[Instance]:
        outputs = self.node.expansion.outputs() if self.node.expansion else ()
        return [self.graph[output.operator.task_id] for output in outputs]

    def _spread(self, items: Sequence[Any], alone: bool) -> Sliceable:
        graph, group = self.graph, self.node.task.mapped_group
        together: Any = (
            [graph[t.task_id] for t in group if t.task_id in graph]
            if group and not alone
            else [self]
        )
        fans: list[Fan] = [fan for fan in together if fan.state is None and fan.items is None]
        if self.is_detached:  # It was cleared while this waited its turn.
            return
        for fan in fans:
            yield from fan.drop_surplus(len(items))
        for fan in fans:
            fan.become(items)
        yield from announce_ends(fans)
        for fan in fans:
            yield from fan.catch_up()

    def _read_for_tries(self, output: Any) -> Any:
        if not (is_mappable(value := self._read(output)) and self.graph.is_mixed):
            return value
        items, for_reader = items_of(value, ""), self.graph.for_reader
        return Items(len(items), lambda index: for_reader(items[index]))

    def _read(self, output: Any) -> Any:
        if isinstance(output, RunInput):
            try:
                return output._within(self.graph.info.input)
            except AttributeError as error:
                raise MappingError(f"{output!r} cannot be read: {error}.") from None
        source = self.graph[output.operator.task_id]
        if isinstance(output, Outcomes) and isinstance(source, Fan):
            return source.outcomes()
        values = source.values(output.key)
        for value in filter(lambda value: type(value) is Undecodable, values.values()):
            copy_for_use(value)
        return list(values.values()) if source.node.expansion else values.get(-1)

    def drop_surplus(self, first_index: int) -> Sliceable:
        surplus = [index for index in self.members if index >= first_index]
        for index in surplus:
            member = self.members.pop(index)
            member.close_try(reason := "its list has become shorter")
            member.detach()
            if self.graph.can_run:
                yield from self.graph.forget_calls((self.node.task_id, index), reason)
            yield
        if surplus and self.graph.can_run and self.graph.bus.journal:
            self.graph.bus.journal.drop_members(self, first_index)

    def become(self, items: Sequence[Any]) -> None:
        self.items, self._remaining = items, len(items)
        self.verdict, self._started, self.earlier_items = _EXPANDED, True, None
        if self._wake is not None:
            self._wake.cancel()
        if self.graph.can_run:
            self.save()

    def catch_up(self) -> Sliceable:
        for index, reason in self._skips.items():
            yield from self.skip(reason, index)
        self.judge()

    def fail_unless_ended(self, reason: str) -> None:
        if self.items is None:
            super().fail_unless_ended(reason)

    def announce_end(self, bit: Tally) -> None:
        """Having no instances is no loss to a reducer, which gets an empty list."""
        if self.members and self.graph.can_run:
            self.graph.run().sweep(self._end_waits())
        for batches in self.batched_by:
            batches.on_source_ended()
        if not (self.event and self.event.reason == EMPTY):
            return super().announce_end(bit)
        self.is_counted = True
        for link in (link for link in self.node.links if link.paired):
            self.graph.tasks[link.node].hear(link.role, bit, paired=True)
        return self._tell(bit, rules.SUCCESS)

    def _end_waits(self) -> Sliceable:
        """Those of the members from an earlier list. A running try may still finish."""
        for member in list(self.members.values()):
            if member.attempt and member.last_try and member.last_try.is_paused:
                member.stop_waiting_if_dropped()
            elif member.verdict is None:  # It was restored, and so will not make them again.
                member.stop_calls("has lost its list")
            yield

    def on_upstream_ended(self, bit: Tally) -> None:
        self.hear(Role.UPSTREAM, bit)

    def hear(self, role: Role, bit: Tally, paired: bool = False) -> None:
        self.pairs -= role.one * paired
        super().hear(role, bit)

    def judge(self) -> None:
        if self.items is None:
            return super().judge()
        shared = tally_of(self.seen, self.waiting_for - self.pairs), self.pairs
        if shared != self._judged and self.graph.can_run:  # Once for each state, not each event.
            self._judged = shared
            settles_all = decide(self.node.rule, self.tally()) is not None
            if indexes := self.unarchived() if settles_all else list(self.members):
                self.graph.run().stay_for(self._judge_members(indexes))
        return None

    async def _judge_members(self, indexes: Iterable[int]) -> None:
        for count, index in enumerate(indexes, 1):
            if not self._remaining or self.is_detached:
                return
            if not self.is_archived(index):
                self.at(index).judge()
            if not count % AT_ONCE:
                await asyncio.sleep(0)

    def on_member_ended(self, member: Member, bit: Tally) -> None:
        self._remaining -= 1
        self._states |= bit
        for_reducers = bit
        if bit != rules.SUCCESS:
            bit, for_reducers = self._weigh(member, bit)
        for batches in self.batched_by:
            batches.on_ready(self, member.map_index)
        if not (self._remaining and self._ended & bit and self._told_reducers & for_reducers):
            self._tell(bit, for_reducers)
        # Only now that the failure which was one too many has been heard.
        if self.tolerance and (cause := self.tolerance.take_cause()) and self.graph.can_run:
            self.graph.run().sweep(self.cut_short(cause))

    def _weigh(self, member: Member, bit: Tally) -> tuple[Tally, Tally]:
        """What an end other than success counts as: for most, and for who takes the outcomes."""
        node, upstreams = self.node, map(self.graph.tasks.__getitem__, self.node.upstream)
        if not self.tolerance:
            from asyncflow.engine.state.tolerance import Tolerance

            above: Any = [each for each in upstreams if each.node.is_paired_with(node)]
            self.tolerance, self._paired_above = Tolerance(node.task), above
        for other in self._paired_above:
            self.tolerance.heed(other.tolerance)
        cause = member.seen
        if bit == rules.UPSTREAM_FAILED:
            cause = 0 if self._precedes_failures_above(member) else cause & _ANY_FAILURE
        # Otherwise it is the whole task that was stopped, skipped or kept from running.
        is_own = (
            bit == rules.FAILED or member.has_had_a_try or (cause and not self.seen & rules.FAILURE)
        )
        if self.graph.was_stopped(member) or not is_own:
            return bit, bit
        is_lost_above = any(other.bits() & rules.FAILURE for other in self._paired_above)
        return self.tolerance.weigh(bit, len(self.items or ()), is_lost_above=is_lost_above)

    def _precedes_failures_above(self, member: Member) -> bool:
        """They have come since a clear that left it as it was, which then saw none of them."""
        above = (fan.members.get(member.map_index) for fan in self._paired_above)
        times = [e.event.time for e in above if e and e.event and e.state in FAILURES]
        return bool(times and member.event and min(times) > member.event.time)

    def _tell(self, bit: Tally, for_reducers: Tally) -> None:
        self._ended |= bit
        self._told_reducers |= for_reducers
        node, instances = self.node, self.graph.tasks
        listeners = [(link.node, link.role) for link in node.links if not link.paired]
        self.graph.unfinished -= not self._remaining
        for index, role in [*listeners, *((index, Role.UPSTREAM) for index in node.downstream)]:
            listener = instances[index]
            if self._remaining:
                listener.waiting_for += role.one  # It has not heard the last of us.
            is_reducer = node.task_id in listener.node.task._takes_outcomes_of
            listener.hear(role, for_reducers if is_reducer else bit)
        for batches in () if self._remaining else self.batched_by:
            batches.on_source_ended()

    def outcomes(self) -> list[Outcome[Any]]:
        from asyncflow.core.outcomes import Outcome

        if len(self.items or ()) > MANY:
            may_block()
        found = self._found(range(len(self.items or ())))
        return [Outcome(index, *self._outcome_of(index, member)) for index, member in found]

    def _outcome_of(
        self, index: int, member: Member | None
    ) -> tuple[Any, TaskInstanceState | None, Any, str | None]:
        given = None
        with suppress(Exception):  # Then the instance has failed for the same reason.
            given = (self.items or ())[index]
        if isinstance(self.node.expansion, ProductExpansion) and given and len(given) == 1:
            (given,) = given.values()
        if member is None or member.event is None:
            return given, None, None, None
        value = copy_for_use(member.xcoms.get(RETURN_KEY)) if member.state is SUCCESS else None
        error = member.event.reason if member.state in FAILURES else None
        return given, member.state, value, error

    def skip(self, reason: str, map_index: int) -> Sliceable:
        if self.items is None and map_index >= 0:
            self._skips[map_index] = reason
        elif self.items is None:
            for each in () if self.is_bound_to_fail else self.everyone(all=True):
                each.end_if_waiting(reason)
                yield
        elif map_index < len(self.items) and (map_index < 0 or not self.is_archived(map_index)):
            self.skipped_for = reason if map_index < 0 else self.skipped_for
            for member in self.everyone(all=True) if map_index < 0 else [self.at(map_index)]:
                yield from member.skip(reason, map_index)

    def each(self, *, all: bool = False) -> Iterable[Instance]:
        if self.items is None:
            return (self,)
        found = self._found(range(len(self.items)))
        return (member or self.at(index) for index, member in found if member or all)

    def everyone(self, *, all: bool) -> Iterable[Instance]:
        if self.items is None:
            return self, *self.members.values()
        return map(self.at, self.unarchived()) if all else list(self.members.values())

    def at(self, map_index: int) -> Instance:
        """An archived one is made anew, only to be looked at. That may block on a store."""
        if self.items is None or map_index < 0:
            return self
        if (member := self.members.get(map_index)) is None:
            if self.archive and map_index in self.archive:
                saved = next(self.archive.read((map_index,)), None)  # A clear may have dropped it.
                return self._rebuilt(saved) if saved else self.member_class(self, map_index)
            member = self.members[map_index] = self.member_class(self, map_index)
        return member

    def state_at(self, index: int) -> TaskInstanceState | None:
        if member := self.items and self.members.get(index):
            return member.state
        return self.state or (self.archive.state_at(index) if self.archive else None)

    # Its archive

    def is_archived(self, index: int) -> bool:
        return self.archive is not None and index in self.archive

    def unarchived(self) -> Iterable[int]:
        size = len(self.items or ())
        return self.archive.others(size) if self.archive else range(size)

    def _found(self, indexes: Iterable[int]) -> Iterator[tuple[int, Member | None]]:
        left = iter(indexes)
        while some := {index: self.members.get(index) for index in islice(left, 256)}:
            if archive := self.archive:
                for saved in archive.read(index for index, each in some.items() if not each):
                    some[saved.map_index] = self._rebuilt(saved)
            yield from some.items()

    def _rebuilt(self, saved: InstanceSnapshot) -> Member:
        (member := self.member_class(self, saved.map_index)).restore(saved)
        member.is_counted = True
        return member

    def put_away_soon(self, member: Member) -> None:
        if self.graph.can_run and self._may_put_away(member):
            run = self.graph.run()
            if run.bus.key or run.sweeps or run.bus.is_long:
                run.put_away_soon(self, member.map_index)
            else:
                self.put_away(member.map_index)

    def _may_put_away(self, member: Member) -> bool:
        return len(self.items or ()) >= ARCHIVED_FROM and member.state is SUCCESS

    def put_away(self, index: int) -> None:
        member = self.members.get(index)
        if member is None or member.coroutine or not member.is_counted or member.is_detached:
            return
        if member not in self.graph.owed and self._may_put_away(member):
            self.archive = self.archive or self._new_archive()
            if self.archive.add(member):
                del self.members[index]

    def _new_archive(self) -> Archive:
        from asyncflow.engine.state.archive import Columns

        return Columns(self.graph.info.dag_id, self.graph.info.run_id, self.node.task_id)

    def take_out(self, saved: Iterable[InstanceSnapshot]) -> Generator[None, None, None]:
        """Make objects of archived members again, as a clear needs."""
        for each in saved:
            if self.archive and each.map_index in self.archive:
                self.members[each.map_index] = self._rebuilt(each)
                self.archive.mark(range(each.map_index, each.map_index + 1), None)
                self.graph.run().put_away_soon(self, each.map_index)
            yield

    def bits(self) -> Tally:
        if self.items is None:
            return super().bits()
        return self._ended | UNFINISHED if self._remaining else self._ended

    def summary(self) -> TaskInstanceState | None:
        if self.items is None:
            return self.state
        return summarise(self._ended, not self._remaining, self.has_started)

    def states(self) -> set[str | None]:
        if self.items is None:
            return {self.state}
        ended: set[str | None] = {state for state in FINISHED if self._states & BIT[state]}
        return ended | {self.summary()} if self._remaining else ended

    def values(self, key: str, indexes: Collection[int] | None = None) -> dict[int, Any]:
        indexes = range(len(self.items or ())) if indexes is None else indexes
        if len(indexes) > MANY:
            may_block()
        found, others = {}, []
        for index in indexes:
            if (member := self.members.get(index)) is None:
                others.append(index)
            elif key in (xcoms := member.xcoms):
                found[index] = xcoms[key]
        if not (others and (archive := self.archive)):
            return found
        found |= archive.values(key, others)
        return {index: found[index] for index in indexes if index in found}

    @property
    def mapped_items(self) -> Sequence[Any] | None:
        return self.items

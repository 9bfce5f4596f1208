"""A stream, and the mapped tasks that gain an instance for each item of a feed."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from asyncflow.core import rules
from asyncflow.core.copying import copy_for_use
from asyncflow.core.rules import BIT, Tally, decide
from asyncflow.core.states import FINISHED, SKIPPED, SUCCESS, TaskInstanceState
from asyncflow.engine.state.archive import Archive, InStore
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan, Member
from asyncflow.graph.outputs import RETURN_KEY, Items

if TYPE_CHECKING:
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.program import Step
    from asyncflow.engine.state import feeds
    from asyncflow.engine.state.graph import InstanceGraph
    from asyncflow.engine.state.saved import InstanceSnapshot
    from asyncflow.graph.plan import Node


class Stream(Instance):
    """Its result is the list of its items."""

    __slots__ = ("_room", "began_after")

    def __init__(self, graph: InstanceGraph, node: Node, step: Step) -> None:
        super().__init__(graph, node, step)
        self._room: asyncio.Future[None] | None = None
        self.began_after = 0
        """The number of its last try before its items were last forgotten."""

    @property
    def origin(self) -> int | None:
        return self.began_after or None

    def restore(self, saved: InstanceSnapshot) -> None:
        super().restore(saved)
        self.began_after = saved.origin if isinstance(saved.origin, int) else 0

    @property
    def feed(self) -> feeds.Items:
        return self.graph.feeds[self.node.task_id]  # type: ignore[return-value]

    def announce_end(self, bit: Tally) -> None:
        super().announce_end(bit)
        self.feed.on_source_ended()

    async def await_room(self) -> None:
        while self.feed.is_full:
            self._room = asyncio.get_running_loop().create_future()
            await self._room

    def wake_producer(self) -> None:
        if self._room and not self._room.done():
            self._room.set_result(None)

    def values(self, key: str, indexes: Collection[int] | None = None) -> dict[int, Any]:
        found, contents = super().values(key, indexes), self.feed.contents
        is_asked = key == RETURN_KEY and (indexes is None or -1 in indexes)
        if is_asked and self.state in FINISHED and (contents.size or not found):
            return {-1: list(contents.items(range(contents.size)))} if self.state is SUCCESS else {}
        return found


class StageMember(Member):
    __slots__ = ()
    fan: Stage

    def tally(self) -> Tally:
        return super().tally() | self.fan.feed.tally_at(self.map_index)

    @property
    def was_cleared(self) -> bool:
        return super().was_cleared or self.fan.was_cleared

    def identity(self) -> str:
        """After a clear, its index may be another item's."""
        from asyncflow.core.fingerprints import fingerprint

        item = self.fan.feed.value_at(self.map_index, RETURN_KEY)
        return fingerprint((self.map_index, item)).hex()

    @property
    def is_settled(self) -> bool:
        """Nothing but its state is needed of it any more, unless its item is cleared."""
        graph, fan = self.graph, self.fan
        if self.node.feeds_mapping:  # Its whole list is read on the loop.
            return False
        if self.state is SKIPPED:
            if fan.cut or self in graph.cut_off or graph.was_stopped(self):
                return False
        elif self.state is not SUCCESS:
            return False
        has_skips = self.last_try and self.last_try.skips and self.map_index in fan.feed.under_way
        return not (has_skips or self in graph.owed)


class Stage(Fan):
    """While its feed is open, that counts as one more instance that has yet to end."""

    __slots__ = ("_unweighed", "cut", "feed", "shortfall")
    feed: feeds.Feed
    member_class = StageMember

    def __init__(self, graph: InstanceGraph, node: Node, step: Step) -> None:
        super().__init__(graph, node, step)
        assert node.source and node.feed
        if node.source is node.feed.source and node.source.index in node.upstream:
            self.seen = rules.SUCCESS  # Or there would be no item.
        self.cut: tuple[str, TaskInstanceState | None] | None = None
        """Why, and how, its later instances end as they come."""
        self.shortfall = ""
        """Why its feed has ended early."""
        self._unweighed: list[tuple[Member, Tally]] = []

    def expand_or_end(self) -> None:
        """Its feed sees to that."""

    def expand_again(self) -> Sliceable:
        yield from ()

    def _value_at(self, index: int, key: str) -> Any:
        assert self.node.source
        source = self.graph.tasks[self.node.source.index]
        if source is self.feed.source:
            value = self.feed.value_at(index, key)
        else:
            value = copy_for_use(source.values(key, (index,)).get(index))
        return self.graph.for_reader(value)

    def grow(self, size: int) -> None:
        if self.items is None:
            assert self.node.expansion
            self.become(self.node.expansion.growing_items(self._value_at))
            self._remaining = 1
        items: Items = self.items  # type: ignore[assignment]
        self._remaining += size - items.length
        items.length = size
        if self.graph.can_run:
            self.save()

    def admit(self, index: int) -> None:
        run = self.graph.run()
        if self.is_detached or self.state_at(index) in FINISHED:
            return
        if run.stopper and run.stops(self):
            run.stopper.cut_off(run, self.at(index))
        elif self.cut:
            self.at(index).end_if_waiting(*self.cut)
        elif self.skipped_for:
            for _ in self.at(index).skip(self.skipped_for, index):
                pass
        elif decide(self.node.rule, self.tally()) is not None:
            self.at(index).judge()

    def close(self, bit: Tally, reason: str) -> None:
        self.shortfall = reason if bit else ""
        unweighed, self._unweighed = self._unweighed, []
        for member, own in unweighed:
            super().on_member_ended(member, own)
        self._remaining -= 1
        self._states |= bit
        if bit or not self._remaining:
            self._tell(bit, bit)

    def on_member_ended(self, member: Member, bit: Tally) -> None:
        if bit & rules.FAILURE and self.feed.has_shares and self.feed.is_open:
            self._unweighed.append((member, bit))
        else:
            super().on_member_ended(member, bit)
        self.feed.check(member.map_index)

    def announce_end(self, bit: Tally) -> None:
        super().announce_end(bit)
        if self.feed.is_live and self.feed.under_way:
            self.graph.run().sweep(self.feed.check_all())

    def cut_short(self, cause: Exception, state: TaskInstanceState | None = None) -> Sliceable:
        self.cut = str(cause), state
        return super().cut_short(cause, state)

    def count_archived(self) -> Sliceable:
        """As if each had ended now. Only those that are not archived themselves need hear of it."""
        if not (archive := self.archive):
            return
        for state, count in archive.counts().items():
            self._remaining -= count
            self._states |= BIT[state]
            self.has_started = True
            self._tell(BIT[state], rules.SUCCESS)
        for link in (link for link in self.node.links if link.paired):
            other: Any = self.graph.tasks[link.node]
            for index in other.unarchived() if other.items else ():
                if ended := archive.state_at(index):
                    other.at(index).hear(link.role, BIT[ended])
                yield

    # Putting its instances away

    def on_passed(self, index: int) -> None:
        if (member := self.members.get(index)) and self.graph.can_run:
            if member.last_try and member.last_try.skips:
                member.save()
            self.put_away_soon(member)

    def _may_put_away(self, member: Member) -> bool:
        return member.map_index not in self.feed.under_way and member.is_settled

    def _new_archive(self) -> Archive:
        if not (run := self.graph.run()).bus.key:
            return super()._new_archive()
        return InStore(run.storage.instance_reader(run, self.node.task_id))

    def stored_among(self, indexes: Iterable[int] | None) -> list[int]:
        """Those that are only in the store. With no indexes, all."""
        if not isinstance(archive := self.archive, InStore):
            return []
        return list(archive.indexes() if indexes is None else filter(archive.__contains__, indexes))

"""A run's feeds: lists that grow, each item of which goes through the stages at its own pace.

An item is *under way* until it has ended in every stage, and so has any batch that holds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from asyncflow.core import rules
from asyncflow.core.copying import copy_for_use
from asyncflow.core.rules import BIT, FAILURE, UNFINISHED, Role, Tally
from asyncflow.core.states import FINISHED, SKIPPED, SUCCESS, UPSTREAM_FAILED
from asyncflow.engine.state.mapping import EMPTY, Fan, announce_ends
from asyncflow.engine.state.stages import Stage
from asyncflow.graph.feeds import WINDOW

if TYPE_CHECKING:
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.state.contents import Contents
    from asyncflow.engine.state.graph import InstanceGraph
    from asyncflow.engine.state.instance import Instance
    from asyncflow.graph.feeds import FeedPlan
    from asyncflow.runtime.waiting import Deadline

_WAITING = UNFINISHED | Role.AWAITED.shifted(UNFINISHED)


class Feed:
    def __init__(self, graph: InstanceGraph, plan: FeedPlan, contents: Contents) -> None:
        self.graph, self.plan, self.contents = graph, plan, contents
        self.stages: list[Stage] = [graph.tasks[index] for index in plan.stages]  # type: ignore[misc]
        self.below: list[Batches] = []
        self.under_way: set[int] = set()
        self.is_live = True
        """False while its graph is being filled, and once that has been replaced."""
        self.is_open = True
        shares = (stage.node.task._bounds.max_failures for stage in self.stages)
        self.has_shares = any(isinstance(each, float) for each in shares)
        """If so, what a failure counts as is not known until the feed has ended."""
        for stage in self.stages:
            stage.feed = self

    @property
    def source(self) -> Instance:
        return self.graph.tasks[self.plan.source.index]

    @property
    def has_timer(self) -> bool:
        return False

    def value_at(self, index: int, key: str) -> Any:
        raise NotImplementedError

    def tally_at(self, index: int) -> Tally:
        """How the instances that an item was made from stand now."""
        return 0

    def _grow(self) -> None:
        index = self.contents.size - 1
        self.under_way.add(index)
        growing = [stage for stage in self.stages if stage.state not in FINISHED]
        for stage in growing:
            stage.grow(index + 1)
        for stage in growing:
            stage.admit(index)
        for batches in self.below:
            batches.on_ready(self.source, index)
        if not growing:
            self.check(index)

    def on_source_ended(self) -> None:
        if not (self.is_live and self.is_open):
            return
        self.is_open, source = False, self.source
        bit = rules.UPSTREAM_FAILED if source.bits() & FAILURE else 0
        state, reason = SKIPPED, EMPTY
        is_empty = source.event and source.event.reason == EMPTY
        if bit or (source.summary() is SKIPPED and not is_empty):
            state = UPSTREAM_FAILED if bit else SKIPPED
            reason = f"`{source.node.task_id}`, which it is mapped over, is {source.summary()}"
        for stage in self.stages:
            if stage.items is not None:
                stage.close(bit, reason)
            elif self.graph.can_run:
                stage.end_if_waiting(reason, state)
        for batches in self.below:
            if batches.source is source:
                batches.on_source_ended()

    def has_passed(self, index: int) -> bool:
        return all(stage.state_at(index) in FINISHED for stage in self.stages) and all(
            batches.is_done_with(index) for batches in self.below
        )

    def check(self, index: int) -> None:
        if index in self.under_way and self.is_live and self.has_passed(index):
            self.under_way.remove(index)
            self._on_passed(index)

    def check_all(self) -> Sliceable:
        for index in list(self.under_way):
            self.check(index)
            yield

    def _on_passed(self, index: int) -> None:
        for stage in self.stages:
            stage.on_passed(index)

    def replay(self) -> Sliceable:
        size = self.contents.size
        growing = [stage for stage in self.stages if size and stage.state not in FINISHED]
        for stage in growing:
            stage.grow(size)
        for stage in growing:
            yield from stage.count_archived()
        yield from announce_ends(growing)
        yield from self._catch_up()
        self.is_live = True
        for stage in growing:
            yield from stage.catch_up()
        if self.source.summary() in FINISHED:
            self.on_source_ended()

    def _catch_up(self) -> Sliceable:
        yield from ()

    def find_under_way(self) -> Sliceable:
        """After all feeds have been replayed, the lowest first."""
        for index in range(self.contents.size if self.graph.can_run else 0):
            if not self.has_passed(index):
                self.under_way.add(index)
            elif any(index in stage.members for stage in self.stages):
                Feed._on_passed(self, index)
            yield

    def retire(self) -> None:
        self.is_live = False

    def dismantle(self) -> None:
        self.retire()
        for stage in self.stages:
            stage.items, stage.batched_by = None, ()
        self.stages, self.below = [], []


class Items(Feed):
    """Those that a stream yields."""

    def __init__(self, graph: InstanceGraph, plan: FeedPlan, contents: Contents) -> None:
        super().__init__(graph, plan, contents)
        spans = (f.span for f in graph.plan.feeds if f.batching and f.root is plan.root)
        self._window = max(plan.source.task._bounds.window or WINDOW, sum(spans))
        """Unfilled batches alone must never fill it."""

    @property
    def is_full(self) -> bool:
        return len(self.under_way) >= self._window

    def add(self, value: Any, data: bytes | None) -> None:
        if data is not None and (journal := self.graph.bus.journal):
            journal.note_item(self.graph.bus, self.plan.name, self.contents.size, data)
        self.contents.add_item(value)
        self._grow()

    def value_at(self, index: int, key: str) -> Any:
        return copy_for_use(next(self.contents.items((index,))))

    def _on_passed(self, index: int) -> None:
        super()._on_passed(index)
        if self.graph.bus.journal and not self.plan.source.feeds_mapping:
            self.graph.run().put_away_soon(self, index)
        if not self.is_full:
            self.source.wake_producer()  # type: ignore[attr-defined]

    def put_away(self, index: int) -> None:
        if index not in self.under_way:
            self.contents.values.pop(index, None)

    def find_under_way(self) -> Sliceable:
        yield from super().find_under_way()
        self.source.wake_producer()  # type: ignore[attr-defined]


class Batches(Feed):
    """Each holds some of its source's results, in the order that they came."""

    def __init__(self, graph: InstanceGraph, plan: FeedPlan, contents: Contents) -> None:
        super().__init__(graph, plan, contents)
        self._above = graph.feeds[plan.above.name] if plan.above else None
        self._filling: dict[int, None] = {}
        self._timer: Deadline | None = None
        if self._above:
            self._above.below.append(self)
        if isinstance(source := self.source, Fan):
            source.batched_by += (self,)

    @property
    def has_timer(self) -> bool:
        return self._timer is not None

    @property
    def _can_form(self) -> bool:
        """Even where it cannot run: a mark may end the source, and so close the feed."""
        return self.graph.can_run or self.graph.bus.journal is not None

    def _state_at(self, index: int) -> Any:
        source = self.source
        return source.state_at(index) if isinstance(source, Fan) else SUCCESS

    def on_ready(self, source: Instance, index: int) -> None:
        """That instance has ended, or that stream has yielded the item."""
        if not (self.is_live and source is self.source):
            return
        if (number := self.contents.batch_of(index)) is not None:
            self._judge([number])
        elif self._state_at(index) is SUCCESS:
            self._take(index)

    def _judge(self, numbers: Iterable[int]) -> None:
        """For batches that have been cleared, with what they hold."""
        for number in numbers:
            for stage in self.stages:
                if stage.state_at(number) not in FINISHED:
                    stage.admit(number)

    def _take(self, index: int, waited: float = 0) -> None:
        assert self.plan.batching
        size, max_wait = self.plan.batching.size, self.plan.batching.max_wait
        self._filling[index] = None
        if len(self._filling) >= size:
            self._send()
        elif max_wait is not None and not self._timer and self.graph.can_run:
            clock = self.graph.run().shared.clock
            self._timer = clock.set_deadline(max(max_wait - waited, 0), self._on_time)

    def _on_time(self) -> None:
        if self.is_live and self.graph.run() and self.graph.bus is self.graph.run().bus:
            self._send()

    def _send(self) -> None:
        self._stop_timer()
        if not (self._filling and self._can_form):
            return
        indexes, self._filling = list(self._filling), {}
        if journal := self.graph.bus.journal:
            journal.note_batch(self.graph.bus, self.plan.name, self.contents.size, indexes)
        self.contents.add_batch(indexes)
        self._grow()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def on_source_ended(self) -> None:
        if self.is_live and self.is_open:
            if not isinstance(self.source, Stage):  # Its list may be shorter than it was.
                self._judge(list(self.under_way))
            self._send()
            super().on_source_ended()

    def _present(self, number: int) -> Sequence[int]:
        indexes, source = self.contents.batch(number), self.source
        return (
            [i for i in indexes if i < len(source.mapped_items)] if source.mapped_items else indexes
        )

    def tally_at(self, index: int) -> Tally:
        tally = 0
        for state in {self._state_at(each) for each in self._present(index)}:
            tally |= BIT.get(state, _WAITING)
        return tally

    def value_at(self, index: int, key: str) -> Any:
        indexes, source = self._present(index), self.source
        if isinstance(source, Fan):
            found = source.values(key, indexes)
            return [copy_for_use(found.get(each)) for each in indexes]
        assert self._above
        return [*map(copy_for_use, self._above.contents.items(indexes))]

    def is_done_with(self, index: int) -> bool:
        if (number := self.contents.batch_of(index)) is None:
            return self._state_at(index) is not SUCCESS
        return number not in self.under_way

    def _on_passed(self, index: int) -> None:
        super()._on_passed(index)
        for each in self.contents.batch(index) if self._above else ():
            self._above.check(each)  # type: ignore[union-attr]

    def _catch_up(self) -> Sliceable:
        source, self.is_live = self.source, True
        size = self._above.contents.size if self._above else len(source.mapped_items or ())
        now = self.graph.bus.now()
        longest_wait = now - (self.graph.run().started or now)  # An item has no time of its own.
        for index in range(size if self._can_form else 0):
            if self.contents.batch_of(index) is None and self._state_at(index) is SUCCESS:
                self._take(index, longest_wait)
            yield

    def retire(self) -> None:
        super().retire()
        self._stop_timer()

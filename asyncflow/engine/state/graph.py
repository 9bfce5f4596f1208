"""A run's instances, wired to each other by one plan.

Clearing or restoring a run builds a new graph beside the old one, and replays into it the ends that
have happened. Readers see the old graph until the new one is whole.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from asyncflow.core.errors import TaskNotFound
from asyncflow.core.rules import BIT, FAILURE
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.program import CALLED
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan
from asyncflow.engine.state.phases import OWNED
from asyncflow.engine.state.renewal import renewed
from asyncflow.engine.state.tries import RunningTry
from asyncflow.graph.ids import UNBOUND
from asyncflow.runtime.backend import InstanceSummary, current_try

if TYPE_CHECKING:
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.program import Program, Step
    from asyncflow.engine.state.callbacks import Owed
    from asyncflow.engine.state.calls import Called, CalledTask, Ledger
    from asyncflow.engine.state.contents import Contents
    from asyncflow.engine.state.feeds import Feed
    from asyncflow.engine.state.run import RunState
    from asyncflow.engine.state.saved import Place
    from asyncflow.graph.plan import Node, Plan
    from asyncflow.runtime.run_info import RunInfo

T = TypeVar("T")


class InstanceGraph:
    __slots__ = (
        "bus",
        "can_run",
        "cut_off",
        "explained",
        "feeds",
        "info",
        "is_mixed",
        "ledgers",
        "owed",
        "pacer",
        "past_waits",
        "plan",
        "positions",
        "program",
        "pushers",
        "run",
        "stop_reasons",
        "tasks",
        "unfinished",
    )

    def __init__(
        self, run: RunState, info: RunInfo, program: Program, contents: Mapping[str, Contents] = {}
    ) -> None:
        self.run: Callable[[], RunState] = weakref.ref(run)  # type: ignore[assignment]
        """Weak, so that a run is freed as soon as nobody holds it."""
        self.bus, self.pacer = run.bus, run.pacer
        self.can_run = run.ownership is OWNED
        """If not, its instances are judged and shown, and never start."""
        self.info: RunInfo = info
        self.plan: Plan = program.plan
        self.program = program
        steps = program.steps
        self.tasks: list[Instance] = [
            (_class_of(node) if node.feed or node.expansion else Instance)(
                self, node, steps[node.index]
            )
            for node in self.plan.nodes
        ]
        """In the plan's order, and then the called ones. A mapped task counts once."""
        self.positions = self.plan.positions
        self.unfinished = len(self.tasks)
        """Of the plan's tasks."""
        self.ledgers: dict[Place, Ledger] = {}
        self.feeds: dict[str, Feed] = {}
        if self.plan.feeds:
            self._add_feeds(run, contents)
        self.cut_off: set[Instance] = set()
        """Those that were skipped because the run was stopped."""
        self.owed: dict[Instance, Owed] = {}
        """Those whose callbacks have yet to be called, for their latest end."""
        self.stop_reasons: tuple[str, ...] = ()
        """Why the run has been stopped, each time that it has."""
        self.pushers: dict[str | None, dict[str, str]] = {}
        """By XCom key, the tasks that pushed it, in a dialect whose pulls may search them all.

        Under `None` is the key that each task has pushed last.
        """
        self.is_mixed = False
        """Its values and its tries may be of several loads of its DAG's file."""
        self.past_waits: dict[str, Any] = {}
        self.explained: tuple[object, str] = None, ""

    def _add_feeds(self, run: RunState, contents: Mapping[str, Contents]) -> None:
        from asyncflow.engine.state.contents import Contents
        from asyncflow.engine.state.feeds import Batches, Items

        for plan in self.plan.feeds:
            held = contents.get(plan.name) or Contents(run.storage.item_reader(run, plan.name))
            self.feeds[plan.name] = (Batches if plan.batching else Items)(self, plan, held)

    def __contains__(self, task_id: str) -> bool:
        return task_id in self.positions

    def __getitem__(self, task_id: str) -> Instance:
        try:
            return self.tasks[self.positions[task_id]]
        except KeyError:
            if self.info.dag.version == UNBOUND:
                message = f"The run {self.info.run_id} has no tasks until an engine takes it."
                raise TaskNotFound(message) from None
            hint = did_you_mean(task_id, self.positions)
            message = f"The DAG `{self.info.dag_id}` has no task `{task_id}`.{hint}"
            raise TaskNotFound(message) from None

    @property
    def called(self) -> list[CalledTask]:
        return self.tasks[len(self.plan.nodes) :]  # type: ignore[return-value]

    def name_of_called(self, step: Step) -> str:
        """It keeps the name under which the run has called it, whatever a deploy has changed."""
        own, former = step.task.task_id, step.task._bounds.renamed_from
        if own in self.positions and not former:
            return own
        for name in filter(None, (former, step.name)):
            if name + CALLED in self.positions:
                return name + CALLED
            if name in self.positions and name not in self.plan.positions:
                return name
        return own

    def called_task(self, step: Step) -> CalledTask:
        if (position := self.positions.get(self.name_of_called(step))) is None:
            from asyncflow.engine.state.calls import CalledTask

            return self.add_called(CalledTask(self, step))
        return self.tasks[position]  # type: ignore[return-value]

    def add_called(self, task: CalledTask) -> CalledTask:
        self.positions = self.positions | {task.node.task_id: len(self.tasks)}
        self.tasks.append(task)
        return task

    def ledger_of(self, place: Place) -> Ledger:
        if place not in self.ledgers:
            from asyncflow.engine.state.calls import Ledger

            self.ledgers[place] = Ledger()
        return self.ledgers[place]

    def named(self, task_id: str, map_index: int | None) -> Iterable[Instance]:
        """One instance of a task, or with no index all of them."""
        task = self.require(task_id, map_index)
        return task.each(all=True) if map_index is None else [task.at(map_index)]

    def require(self, task_id: str, map_index: int | None) -> Instance:
        """The task, if it has that instance."""
        count = len((task := self[task_id]).mapped_items or ())
        if map_index is not None and map_index not in (range(count) or [-1]):
            have = f"the map indexes 0 to {count - 1}" if count else "no map indexes"
            problem = "give one" if map_index == -1 else f"it has no instance {map_index}"
            raise TaskNotFound(f"`{task_id}` has {have}, so {problem}.")
        return task

    def each(self, *, all: bool = False) -> Iterator[Instance]:
        """Calls come just after their caller, and those that have none come last."""
        for task in self.tasks[: len(self.plan.nodes)]:
            for instance in task.each(all=all):
                yield instance
                if self.ledgers:
                    yield from self.calls_below((task.node.task_id, instance.map_index))
        yield from self.stray_calls()

    def calls_of(self, caller: Place) -> list[Called]:
        """In the order that they began."""
        ledger = self.ledgers.get(caller)
        return sorted(ledger.calls, key=_first_start) if ledger else []

    def calls_below(self, caller: Place) -> Iterator[Called]:
        """Each is followed by its own."""
        pending = self.calls_of(caller)[::-1]
        while pending:
            yield (each := pending.pop())
            pending += reversed(self.calls_of((each.node.task_id, each.map_index)))

    def stray_calls(self) -> Iterator[Called]:
        """Those that have been forgotten, and those whose caller's list is gone."""
        for called in self.called:
            for each in called.members.values():
                name, index = each.call.caller or ("", -1)
                if name not in self or index >= len(self[name].mapped_items or ()):
                    yield each
                    yield from self.calls_below((called.node.task_id, each.map_index))

    def forget_calls(self, caller: Place, reason: str) -> Sliceable:
        callers = [caller]
        for place in callers:
            if ledger := self.ledgers.pop(place, None):
                yield from ledger.stop(self, reason)
                yield from ledger.forget()
                callers += [(each.node.task_id, each.map_index) for each in ledger.calls]

    def current(self) -> Iterator[Instance]:
        """The same as `each`, without the archived ones."""
        for task in self.tasks:
            yield from task.everyone(all=False) if task.mapped_items else (task,)

    def for_reader(self, value: T) -> T:
        """One of its values, with the classes of the try that asks for it, or else its DAG's."""
        reader, dag = current_try.get(), self.info.dag
        if isinstance(reader, RunningTry) and (self.is_mixed or not reader.is_of(self)):
            dag = reader.load
        is_foreign = self.is_mixed or dag.module is not self.info.dag.module
        return renewed(value, dag) if is_foreign else value

    def everyone(self) -> Iterator[Instance]:
        """All that are objects, with those of a list that is being made anew."""
        for task in self.tasks:
            yield from task.everyone(all=False)

    def take_out_all(self) -> Sliceable:
        """Those that are archived in memory."""
        from asyncflow.engine.state.archive import Columns

        for index in self.plan.mapped:
            fan: Any = self.tasks[index]
            if isinstance(fan.archive, Columns):
                yield from fan.take_out(fan.archive.read(fan.archive.indexes()))

    @property
    def has_failed(self) -> bool:
        """In one of the tasks that decide how its run ends."""
        bits = 0
        for index in self.plan.deciding:
            bits |= self.tasks[index].bits()
        return bool(bits & FAILURE)

    def was_stopped(self, instance: Instance) -> bool:
        """With its run. A store can tell that only by the reason, so memory does the same."""
        return bool(instance.event and instance.event.reason.startswith(self.stop_reasons))

    def undone(self) -> list[str]:
        """The tasks with an instance that was cut off, and that is still part of the run."""
        indexes = {
            each.node.index
            for each in self.cut_off
            if each.map_index < len(self[each.node.task_id].mapped_items or ())
        }
        return [self.plan.nodes[i].task_id for i in sorted(indexes) if i < len(self.plan.nodes)]

    def summaries(self) -> list[InstanceSummary]:
        return [summary_of(each) for each in self.each()]

    def pull(
        self, task_id: str | None, key: str | None, indexes: Collection[int] | None
    ) -> dict[int, Any]:
        sources: Iterable[Instance] = ()
        if task_id is None:
            sources = map(self.__getitem__, reversed([*self.pushers.get(key, ())]))
        elif (position := self.positions.get(task_id)) is not None:
            sources = (self.tasks[position],)
        for instance in sources:
            name = self.pushers.get(None, {}).get(instance.node.task_id, "") if key is None else key
            if values := instance.values(name, indexes):
                return values
        return {}

    def note_push(self, key: str, task_id: str) -> None:
        for each in key, None:
            (pushers := self.pushers.setdefault(each, {})).pop(task_id, None)
            pushers[task_id] = key

    def skips_by(self, by: Instance) -> Sliceable:
        positions, children = self.plan.positions, by.node.task.downstream_task_ids
        for task_ids, reason in by.last_try.skips if by.last_try else ():
            for index in sorted(map(positions.__getitem__, positions.keys() & task_ids)):
                node = self.plan.nodes[index]
                if by.map_index < 0 or node.is_paired_with(by.node) or node.task_id in children:
                    yield from self.tasks[index].skip(reason, by.map_index)

    def replay(self) -> Sliceable:
        """Tell everyone of the instances that had ended before, as if they ended now."""
        for feed in self.feeds.values():
            feed.is_live = False
        firsts = {(f.plan.stages or [f.plan.source.index])[0]: f for f in self.feeds.values()}
        for task in self.tasks[: len(self.plan.nodes)]:
            if task.state in BIT and not task.is_counted:
                task.announce_end(BIT[task.state])
            elif isinstance(task, Fan) and task.state is None:
                yield from task.expand_again()
            if task.node.index in firsts:
                yield from firsts[task.node.index].replay()
            yield
        for feed in reversed(self.feeds.values()):
            yield from feed.find_under_way()
        pushers = []
        for each in self.everyone() if self.info.dag.dialect.pull_searches_all_tasks else ():
            pushers += [each] if each.xcoms else []
            yield
        for each in sorted(pushers, key=_time_of):
            for key in list(each.xcoms):
                self.note_push(key, each.node.task_id)
            yield

    def go_on(self) -> Sliceable:
        """After a replay: take up open tries and callbacks, and apply what branches had chosen."""
        branches = []
        for each in self.current():
            if each.last_try and each.has_had_a_try:
                if each.state not in BIT:
                    each.pick_up()
                elif each.last_try.skips:
                    branches.append(each)
            yield
        for each in sorted(branches, key=_time_of):
            yield from self.skips_by(each)
        for each in list(self.owed):
            each.see_to_callbacks()
            yield

    def stop_leftover_calls(self) -> Sliceable:
        """A crash may have come between a caller's end and that of the calls which it left."""
        for called in self.called:
            for each in called.members.values():
                if each.is_dormant and (not (by := each.caller) or by.state in BIT):
                    each.stop("its caller has ended")
                yield

    def dismantle(self) -> None:
        """Break its cycles. Left to the garbage collector, many runs would stall the host."""
        for index in self.plan.mapped if self.tasks else ():
            fan: Any = self.tasks[index]
            fan.members, fan.tolerance, fan.archive = {}, None, None
        if self.feeds or self.positions is not self.plan.positions:
            for feed in self.feeds.values():
                feed.dismantle()
            for called in self.called:
                called.members.clear()
            for ledger in self.ledgers.values():
                ledger.calls.clear()
            self.feeds, self.ledgers = {}, {}
        self.tasks, self.cut_off, self.pushers, self.owed = [], set(), {}, {}


def _class_of(node: Node) -> type[Instance]:
    from asyncflow.engine.state.stages import Stage, Stream

    return Stage if node.source else Fan if node.expansion else Stream


def _first_start(instance: Instance) -> float:
    record = instance.last_try
    while record and record.previous:
        record = record.previous
    return record.started if record else inf


def _time_of(instance: Instance) -> float:
    return instance.event.time if instance.event else 0


def summary_of(instance: Instance) -> InstanceSummary:
    last = instance.last_try
    times = (last.started, last.ended) if last else (None, None)
    return InstanceSummary(
        instance.node.task_id, instance.map_index, instance.state, instance.try_number, *times
    )

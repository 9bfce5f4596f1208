"""A run's instances, wired to each other by one plan.

Clearing or restoring a run builds a new graph beside the old one, and replays into it the ends that
have happened. Readers see the old graph until the new one is whole.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import TaskNotFound
from asyncflow.core.rules import BIT
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan
from asyncflow.engine.state.phases import OWNED
from asyncflow.runtime.backend import InstanceSummary

if TYPE_CHECKING:
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.program import Program
    from asyncflow.engine.state.callbacks import Owed
    from asyncflow.engine.state.run import RunState
    from asyncflow.runtime.run_info import RunInfo


class InstanceGraph:
    __slots__ = (
        "bus",
        "can_run",
        "cut_off",
        "explained",
        "info",
        "owed",
        "pacer",
        "past_waits",
        "plan",
        "program",
        "pushers",
        "run",
        "stop_reasons",
        "tasks",
        "unfinished",
    )

    def __init__(self, run: RunState, info: RunInfo, program: Program) -> None:
        self.run: Callable[[], RunState] = weakref.ref(run)  # type: ignore[assignment]
        """Weak, so that a run is freed as soon as nobody holds it."""
        self.bus, self.pacer = run.bus, run.pacer
        self.can_run = run.ownership is OWNED
        """If not, its instances are judged and shown, and never start."""
        self.info, self.program, self.plan = info, program, program.plan
        steps = program.steps
        self.tasks: list[Instance] = [
            (Fan if node.expansion else Instance)(self, node, steps[node.index])
            for node in self.plan.nodes
        ]
        """In the plan's order. A mapped task counts once, here and in `unfinished`."""
        self.unfinished = len(self.tasks)
        self.cut_off: set[Instance] = set()
        """Those that were skipped because the run was stopped."""
        self.owed: dict[Instance, Owed] = {}
        """Those whose callbacks have yet to be called, for their latest end."""
        self.stop_reasons: tuple[str, ...] = ()
        """Why the run has been stopped, each time that it has."""
        self.pushers: dict[str, list[Instance]] = {}
        """Who pushed each XCom key, in order, in a dialect whose pulls may search all tasks."""
        self.past_waits: dict[str, Any] = {}
        self.explained: tuple[object, str] = None, ""

    def __contains__(self, task_id: str) -> bool:
        return task_id in self.plan.positions

    def __getitem__(self, task_id: str) -> Instance:
        try:
            return self.tasks[self.plan.positions[task_id]]
        except KeyError:
            hint = did_you_mean(task_id, self.plan.positions)
            message = f"The DAG `{self.info.dag_id}` has no task `{task_id}`.{hint}"
            raise TaskNotFound(message) from None

    def named(self, task_id: str, map_index: int | None) -> Iterable[Instance]:
        """One instance of a task, or with no index all of them."""
        task = self[task_id]
        if map_index is None:
            return task.each(all=True)
        count = len(task.mapped_items or ())
        if map_index not in (range(count) or [-1]):
            have = f"the map indexes 0 to {count - 1}" if count else "no map indexes"
            problem = "give one" if map_index == -1 else f"it has no instance {map_index}"
            raise TaskNotFound(f"`{task_id}` has {have}, so {problem}.")
        return [task.at(map_index)]

    def each(self, *, all: bool = False) -> Iterator[Instance]:
        for task in self.tasks:
            yield from task.each(all=all)

    def everyone(self) -> Iterator[Instance]:
        """All that exist, with those of a list that is being made anew."""
        for task in self.tasks:
            yield from task.everyone(all=False)

    def was_stopped(self, instance: Instance) -> bool:
        """With its run. A store can tell that only by the reason, so memory does the same."""
        return bool(instance.event and instance.event.reason.startswith(self.stop_reasons))

    def undone(self) -> list[str]:
        """The tasks with an instance that was cut off, and that is still part of the run."""
        indexes = {
            each.node.index
            for each in self.cut_off
            if each.map_index < len(self.tasks[each.node.index].mapped_items or ())
        }
        return [self.plan.nodes[index].task_id for index in sorted(indexes)]

    def summaries(self) -> list[InstanceSummary]:
        return [summary_of(each) for each in self.each()]

    def pull(
        self, task_id: str | None, key: str, indexes: Collection[int] | None
    ) -> dict[int, Any]:
        sources: Iterable[Instance] = ()
        if task_id is None:
            sources = (self[each.node.task_id] for each in reversed(self.pushers.get(key, ())))
        elif (position := self.plan.positions.get(task_id)) is not None:
            sources = (self.tasks[position],)
        for instance in sources:
            if values := instance.values(key, indexes):
                return values
        return {}

    def skips_by(self, by: Instance) -> Sliceable:
        positions, children = self.plan.positions, by.node.task.downstream_task_ids
        for task_ids, reason in by.last_try.skips if by.last_try else ():
            for index in sorted(map(positions.__getitem__, positions.keys() & task_ids)):
                node = self.plan.nodes[index]
                if (
                    by.map_index < 0
                    or node.expansion is by.node.expansion
                    or node.task_id in children
                ):
                    yield from self.tasks[index].skip(reason, by.map_index)

    def replay(self) -> Sliceable:
        """Tell everyone of the instances that had ended before, as if they ended now."""
        for task in self.tasks:
            if task.state in BIT and not task.is_counted:
                task.announce_end(BIT[task.state])
            elif isinstance(task, Fan) and task.state is None:
                yield from task.expand_again()
            yield
        pushers = []
        for each in self.each() if self.info.dag.dialect.pull_searches_all_tasks else ():
            pushers += [each] if each.xcoms else []
            yield
        for each in sorted(pushers, key=_time_of):
            for key in list(each.xcoms):
                self.pushers.setdefault(key, []).append(each)
            yield

    def go_on(self) -> Sliceable:
        """After a replay: take up open tries and callbacks, and apply what branches had chosen."""
        branches = []
        for each in self.each():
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

    def dismantle(self) -> None:
        """Break its cycles. Left to the garbage collector, many runs would stall the host."""
        for index in self.plan.mapped if self.tasks else ():
            fan: Any = self.tasks[index]
            fan.members, fan.tolerance = {}, None
        self.tasks, self.cut_off, self.pushers, self.owed = [], set(), {}, {}


def _time_of(instance: Instance) -> float:
    return instance.event.time if instance.event else 0


def summary_of(instance: Instance) -> InstanceSummary:
    last = instance.last_try
    times = (last.started, last.ended) if last else (None, None)
    return InstanceSummary(
        instance.node.task_id, instance.map_index, instance.state, instance.try_number, *times
    )

"""Making some of a run's instances wait again, while the others go on or keep their results."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

from msgspec import structs

from asyncflow.core.states import FINISHED, DagRunState, TaskInstanceState
from asyncflow.engine.capacity.slicer import Sliceable
from asyncflow.engine.program import Program
from asyncflow.engine.state.archive import InStore
from asyncflow.engine.state.callbacks import Inherited
from asyncflow.engine.state.calls import Called
from asyncflow.engine.state.contents import Contents
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan
from asyncflow.engine.state.phases import GOING, IDLE, OWNED, RUNNING
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.saved import Place
from asyncflow.engine.state.stages import Stream
from asyncflow.engine.state.stopping import await_stop
from asyncflow.graph.dag import DAG

T = TypeVar("T", bound=Instance)
Mark = tuple[TaskInstanceState, str]
"""The state to end an instance in, and the reason."""
_CLEARED = "it was cleared"


class Forgetting(NamedTuple):
    """What a clear drops, and a retry keeps."""

    calls: bool = False
    streams: Collection[str] = ()


def clear(
    run: RunState,
    dag: DAG,
    input: Any,
    program: Program,
    cleared: Collection[Instance],
    marks: Mapping[Instance, Mark],
    forgetting: Forgetting = Forgetting(),  # noqa: B008
) -> Sliceable:
    """The run goes on under this DAG. A store gets all of the change, or after a crash none."""
    journal, info, had_ended = run.bus.journal, run.info, run.info.ended is not None
    with journal.batch() if journal else nullcontext():
        if run.phase not in GOING:
            run.reopen(
                None if had_ended else run.started, run.owed, run.keeps_room and not had_ended
            )
            if run.ownership is OWNED:
                run.storage.activate(run)
        info.ended = None
        if dag is not info.dag:
            info = info.under(dag, input)
            if journal:
                journal.note_dag(run.bus.key, dag)
        yield from run.graph.take_out_all()
        graph = InstanceGraph(run, info, program, _kept_feeds(run.graph, forgetting.streams))
        graph.stop_reasons = run.graph.stop_reasons
        graph.is_mixed = run.graph.is_mixed or dag.module is not run.info.dag.module
        heirs = _Heirs(run.graph, graph, cleared, marks, forgetting)
        yield from heirs.move_all()
        for instance, mark in heirs.marked:
            if isinstance(instance, Fan):  # Or the replay would expand it, or end a stage.
                instance.publish(*mark)
        yield from graph.replay()
        run.install(graph)
        await_stop(run, heirs.stopped)
        for instance, mark in heirs.marked:
            if not isinstance(instance, Fan):
                instance.publish(*mark)
            yield
        yield from graph.go_on()
        _go_on(run)


def _kept_feeds(old: InstanceGraph, forgotten: Collection[str]) -> dict[str, Contents]:
    kept = {}
    for name, feed in old.feeds.items():
        feed.retire()
        if feed.plan.root.task_id not in forgotten:
            kept[name] = feed.contents
        elif old.bus.journal:
            old.bus.journal.drop_items(old.bus, name)
    return kept


def _go_on(run: RunState) -> None:
    if run.ownership is not OWNED:
        if not (run.graph.unfinished or run.owed):  # An earlier end's callback comes first.
            run.conclude()
        elif run.bus.run_state is not DagRunState.HELD:
            run.publish(DagRunState.QUEUED, "it was cleared, and waits to be resumed")
    elif run.phase is IDLE:
        run.begin()
    elif run.phase is RUNNING:
        run.judge_openers()


class _Heirs:
    """Fills a new graph from the old one.

    An instance that has ended or has had a try moves over as it is. One that is cleared, or that
    only waits, is detached, so that its coroutine is heard no more. A new one takes its place.
    """

    def __init__(
        self,
        old: InstanceGraph,
        new: InstanceGraph,
        cleared: Collection[Instance],
        marks: Mapping[Instance, Mark],
        forgetting: Forgetting,
    ) -> None:
        self._forgetting, new.ledgers = forgetting, old.ledgers
        self._callers: list[tuple[Place, bool]] = []
        """Those whose calls are to stop, and whether they forget them too."""
        self._old, self._new, self._cleared, self._marks = old, new, cleared, marks
        self.marked: list[tuple[Instance, Mark]] = []
        self.stopped: list[Instance] = []

    def move_all(self) -> Sliceable:
        for index in self._old.plan.mapped:  # So that they make no more members.
            self._old.tasks[index].detach()
        for old in self._old.tasks[: len(self._old.plan.nodes)]:
            new = self._new[name] if (name := old.node.task_id) in self._new else None
            if new is None or type(new) is not type(old):
                for each in old.everyone(all=False):
                    self._detach(each)
                    yield
            elif isinstance(old, Fan) and self._is_forgotten(old):
                yield from self._empty_stage(old, new)
            elif isinstance(old, Fan) and isinstance(new, Fan):
                yield from self._move_fan(old, new)
            else:
                self._new.tasks[new.node.index] = self._move(old, new)
            yield
        yield from self._move_calls()

    def _is_forgotten(self, task: Instance) -> bool:
        return bool(task.node.feed and task.node.feed.root.task_id in self._forgetting.streams)

    def _empty_stage(self, old: Fan, new: Instance) -> Sliceable:
        for member in list(old.members.values()):
            self._detach(member)
            yield
        self._callers += [(at, True) for at in self._old.ledgers if at[0] == old.node.task_id]
        if journal := self._old.bus.journal:
            journal.drop_members(old, 0)
        new.cleared_at = 1  # So that no cache serves its new instances.
        new.publish(None, _CLEARED)

    def _move_calls(self) -> Sliceable:
        for task in self._old.called:
            if task.node.task_id not in self._new:
                yield from task.move_to(self._new)
        for each, mark in self._marks.items():
            if isinstance(each, Called):
                (heir := each.heir()).publish(None, _CLEARED)
                heir.cleared_at = each.cleared_at
                self.marked.append((heir, mark))
        for place, forgets in self._callers:
            reason = f"its caller `{place[0]}` was cleared"
            if forgets:
                yield from self._new.forget_calls(place, reason)
            elif ledger := self._new.ledgers.get(place):
                yield from ledger.stop(self._new, reason)

    def _move_fan(self, old: Fan, new: Fan) -> Sliceable:
        new.archive = old.archive if isinstance(old.archive, InStore) else None
        new.cleared_at = old.cleared_at
        new.stored_size = len(old.items) if old.items else old.stored_size
        new.earlier_items = old.items or old.earlier_items
        for member in list(old.members.values()):
            new.members[member.map_index] = self._move(
                member, new.member_class(new, member.map_index)
            )
            yield
        if old.state in FINISHED and not self._is_renewed(old):
            new.state, new.event = old.state, old.event
            self._new.cut_off.update([new] if old in self._old.cut_off else ())
        else:
            self._announce(old, new)

    def _move(self, old: T, heir: T) -> T:
        """Returns whichever of the two goes on."""
        if not self._is_renewed(old) and (old.state in FINISHED or old.has_had_a_try):
            old.take_place_of(heir)
            self._new.cut_off.update([old] if old in self._old.cut_off else ())
            return old
        heir.last_try, heir.predecessor = old.last_try, old.coroutine or old.predecessor
        heir.try_number = heir.forgiven = old.try_number
        if isinstance(old, Stream) and isinstance(heir, Stream):
            heir.began_after = old.try_number if self._is_forgotten(old) else old.began_after
        # A mark keeps its XComs.
        heir.cleared_at = old.cleared_at if old in self._marks else old.try_number
        if owed := self._old.owed.get(old):
            self._new.owed[heir] = Inherited(*structs.astuple(owed)) if old.is_in_callback else owed
        self._detach(old)
        self._announce(old, heir)
        return heir

    def _detach(self, old: Instance) -> None:
        if self._old.ledgers:
            forgets = self._forgetting.calls and old in self._cleared
            self._callers.append(((old.node.task_id, old.map_index), forgets))
        old.close_try(self._marks[old][1] if old in self._marks else _CLEARED)
        old.detach(spare=old.is_in_callback)
        if old.attempt or old.is_in_callback:
            self.stopped.append(old)

    def _is_renewed(self, instance: Instance) -> bool:
        return instance in self._cleared or instance in self._marks

    def _announce(self, old: Instance, heir: Instance) -> None:
        # A stream that waits already may have lost its cursor, which a store must be told.
        if old.state is not None or (
            isinstance(old, Stream) and self._is_forgotten(old) and old.last_try
        ):
            heir.publish(None, _CLEARED)
        if old in self._marks:
            self.marked.append((heir, self._marks[old]))

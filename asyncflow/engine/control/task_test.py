"""`engine.test_task`: one task, run alone."""

from __future__ import annotations

from collections.abc import Generator
from copy import copy
from functools import partial
from itertools import chain

from asyncflow.core.copying import copy_for_use
from asyncflow.core.rules import FAILURE
from asyncflow.core.states import FAILED, SKIPPED, DagRunState
from asyncflow.engine.capacity.slicer import Sliceable
from asyncflow.engine.control.starting import RunRequest, run_info_for
from asyncflow.engine.control.storage import Storage, starters_context
from asyncflow.engine.program import Program
from asyncflow.engine.state import snapshot
from asyncflow.engine.state.contents import Contents
from asyncflow.engine.state.feeds import Items
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.mapping import Fan, Unexpandable
from asyncflow.engine.state.reasons import why
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.snapshot import Snapshot
from asyncflow.graph.feeds import FeedPlan
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.run_info import RunInfo


async def test_task(
    storage: Storage, request: RunRequest, task_id: str, index: int | None, like: RunState | None
) -> RunState:
    await storage.compiler.prepare(request.dag)

    def new_info() -> RunInfo:
        if like and request.conf is None:
            request.conf = like.info.conf
        if like and request.input is None:
            request.input = copy_for_use(like.graph.for_reader(like.info.input))
        return run_info_for(storage, request)

    info = await without_blocking(new_info, fallback=storage.shared.io_threads.run)
    info.add_resources(like.info.resources if like else {})
    whole = Program.of(request.dag.plan, storage.shared.executors.default)
    own = (step.task.required_resources() for step in whole.steps if step.task.task_id == task_id)
    needless = whole.resources.keys() - next(own, ())
    program = storage.compiler.program_for(request.dag, {*info.resources, *needless})
    run = TaskTest(storage, info, program, starters_context())
    if like:
        run.signals.update(await storage.read(partial(storage.signals.all_sent, like)))
    others = await like.perform(snapshot.take(like)) if like else None
    if others and task_id in run.graph:
        await storage.read(partial(_read_lists, others, run.graph, task_id))
    await run.perform(run.set_up(task_id, index, others))
    storage.shared.require_open()
    run.begin()
    await run.wait()
    return run


def _read_lists(others: Snapshot, graph: InstanceGraph, task_id: str) -> None:
    """What a task is mapped over is read on the loop, so none of that may be only in the store."""
    expansion = graph[task_id].node.expansion
    for name in [each.operator.task_id for each in expansion.outputs()] if expansion else ():
        if archive := others.archives.pop(name, None):
            others.instances.extend(archive.read(list(archive.indexes())))
        if isinstance(graph.feeds.get(name), Items) and (held := others.feeds.get(name)):
            held.values = dict(enumerate(held.items(range(held.size))))


class TaskTest(RunState):
    """Its other instances are copies, kept for their XComs. They hear nothing, and never start."""

    is_test = True

    def set_up(
        self, task_id: str, map_index: int | None, others: Snapshot | None
    ) -> Generator[None, None, None]:
        graph, self._map_index = self.graph, map_index
        if others:
            self.graph = graph = InstanceGraph(self, graph.info, graph.program, others.feeds)
            graph.is_mixed = True
        usual = graph[task_id]
        if others:
            yield from snapshot.fill(graph, others)
            yield from graph.replay()
        for feed in graph.feeds.values():
            feed.retire()
        for each in chain(graph.tasks, graph.everyone()):
            each.detach()
            yield
        node = copy(usual.node)
        node.downstream, node.links = [], ()
        kind = Fan if node.expansion else type(usual)
        node.feed, node.source = None if node.expansion else node.feed, None
        node.waits_for = node.waits_for_pairs = 0
        self._target = kind(graph, node, usual.step.changed(retries=0, looks_back=False))
        graph.tasks[node.index], graph.unfinished = self._target, 1
        if node.feed:  # Its items go nowhere.
            graph.feeds[task_id] = Items(graph, FeedPlan(task_id, node, None), Contents())

    def judge_openers(self) -> None:
        if isinstance(self._target, Fan):
            self.sweep(self._expand(self._target))
        else:
            self._target.pick_up()

    def _expand(self, fan: Fan) -> Sliceable:
        try:
            yield from fan.expand(alone=True)
        except Unexpandable as refusal:
            fan.publish(FAILED, refusal.args[1])
        for member in () if self._map_index is None else fan.each(all=True):
            if member.map_index != self._map_index:
                member.end_if_waiting("another index was asked for", SKIPPED)
            yield

    def on_failure(self, instance: Instance) -> None:
        """There is nothing else to stop."""

    def apply_skips(self, by: Instance) -> None:
        """Nor to skip."""

    def conclude(self, *, calls_back: bool = True) -> None:
        size = len(self._target.mapped_items or ())
        if self._target.bits() & FAILURE:
            self.publish(DagRunState.FAILED, why(self._target))
        elif self._map_index is not None and self._map_index not in range(size):
            self.publish(DagRunState.FAILED, f"it has no map index {self._map_index}")
        else:
            self.publish(DagRunState.SUCCESS)

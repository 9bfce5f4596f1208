"""Which of a run's streams a clear forgets, and which of their instances it must read back."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from asyncflow.core.states import FINISHED
from asyncflow.engine.control.requests import Clear, Mark, Retry
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state.clearing import Forgetting
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.selection import reached
from asyncflow.engine.state.stages import Stream


def forgetting(graph: InstanceGraph, request: Clear | Retry | Mark) -> Forgetting:
    """A stream forgets its items only if all that was done with them is cleared too."""
    if not isinstance(request, Clear):
        return Forgetting()
    tasks: list[Instance] = list(graph.tasks) if request.task_id is None else []
    for part in request.parts():
        if part.task_id and part.downstream:
            tasks += graph[part.task_id], *reached(graph, part.task_id, down=True, up=False)
    streams = {task.node.task_id for task in tasks if type(task) is Stream}
    return Forgetting(True, () if request.only_failed else streams)


@asynccontextmanager
async def recalled(run: RunState, request: Clear | Retry | Mark) -> AsyncIterator[None]:
    """In this block, the instances that the request may reach are in memory."""
    if not (run.graph.feeds and run.bus.key):
        yield
        return
    async with run.archivist.pause:
        graph = None
        while graph is not run.graph or run.sweeps:  # It may be restored anew meanwhile.
            await run.until_swept()
            await _recall(run, graph := run.graph, request)
        yield


async def _recall(run: RunState, graph: InstanceGraph, request: Clear | Retry | Mark) -> None:
    for feed in graph.feeds.values():
        indexes = _reach(graph, feed.plan.name, request)
        for stage in feed.stages:
            if (wanted := stage.stored_among(indexes)) and (archive := stage.archive):
                saved: list[Any] = await storage_of(run).read(partial(list, archive.read(wanted)))
                await run.look(stage.take_out(saved))


def _reach(graph: InstanceGraph, name: str, request: Clear | Retry | Mark) -> set[int] | None:
    """Indexes in a feed, or `None` for all. They include the items that have met a failure."""
    feed = graph.feeds[name]
    if feed.plan.root.task_id in forgetting(graph, request).streams:
        return set()
    if isinstance(request, Clear) and request.others:
        parts = [_reach(graph, name, part) for part in request.parts()]
        return None if None in parts else {index for part in parts for index in part or ()}
    members = (each for stage in feed.stages for each in stage.members.values())
    indexes = {each.map_index for each in members if each.state in FINISHED}
    if isinstance(request, Retry):
        return indexes.union(*(stage.archive.skipped() for stage in feed.stages if stage.archive))
    if request.map_index is not None and request.map_index >= 0:
        indexes.add(request.map_index)
    if isinstance(request, Clear) and request.only_failed:
        return indexes
    if request.task_id is None:
        return None
    origin = graph[request.task_id]
    if origin in feed.stages:
        return None if request.map_index is None else indexes
    if isinstance(request, Mark):
        return indexes
    others = reached(graph, request.task_id, down=request.downstream, up=request.upstream)
    return None if any(each in feed.stages for each in others) else indexes

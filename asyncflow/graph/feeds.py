"""Which mapped tasks gain their instances while they run, and what from.

A *stream* is a task that yields. A *feed* is a list that grows: a stream's items, or the batches of
a mapped output. Its *stages* are the mapped tasks that have one instance for each of its items.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from asyncflow.graph.placeholders import placeholders_in

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.expansion import Expansion
    from asyncflow.graph.outputs import Batching, XComArg
    from asyncflow.graph.plan import Node

WINDOW = 1000


class FeedPlan:
    def __init__(self, name: str, source: Node, batching: Batching | None) -> None:
        self.name = name
        """The id of its stream, or else of its first stage."""
        self.source, self.batching = source, batching
        self.above = source.feed if batching else None
        """The feed whose items its batches hold."""
        self.root: Node = self.above.root if self.above else source
        self.stages: list[int] = []

    @property
    def span(self) -> int:
        """How many of its root's items one of its own may stand for."""
        own = self.batching.size if self.batching else 1
        return own * self.above.span if self.above else own


def plan_feeds(dag: DAG, nodes: Sequence[Node], positions: dict[str, int]) -> list[FeedPlan]:
    """The DAG's feeds, each after the one it is made from. Sets the nodes' `feed` and `source`."""
    feeds: list[FeedPlan] = []
    together: dict[Expansion, list[Node]] = {}
    for node in nodes:
        if node.expansion:
            together.setdefault(node.expansion, []).append(node)
        elif node.task.yields_items:
            feeds.append(feed := FeedPlan(node.task_id, node, None))
            node.feed = feed
    for expansion, stages in together.items():
        if (found := expansion.growing_source()) is None:
            continue
        output, batching = found
        source = nodes[positions[output.operator.task_id]]
        is_listed = source.expansion is not None or output.is_result
        if not (is_listed and (source.feed or (batching and source.expansion))):
            continue
        feed = FeedPlan(stages[0].task_id, source, batching) if batching else source.feed  # type: ignore[assignment]
        if not _needs_the_end(dag, feed, output, stages):
            feeds += [feed] if batching else []
            for node in stages:
                node.feed, node.source = feed, source
                feed.stages.append(node.index)
            feed.stages.sort()
    return feeds


def _needs_the_end(dag: DAG, feed: FeedPlan, output: XComArg, stages: list[Node]) -> bool:
    """Whether these tasks need the whole list. If they were stages, the stream would never end."""
    later = dag.reachable([feed.root.task_id]) | {feed.root.task_id}
    later -= {output.operator.task_id, *(node.task_id for node in stages)}
    for task in (node.task for node in stages):
        arguments = placeholders_in(task.templated_arguments())
        takes_all = any(output.operator in each.producers() for each in arguments)
        if takes_all or not later.isdisjoint(task.upstream_task_ids):
            return True
    return False

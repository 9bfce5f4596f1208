"""The least that an asyncio scheduler can do: one asyncio task for each node, and no features."""

import asyncio
from collections.abc import Awaitable, Callable

from benchmarks.workloads import Graph, body


def build(
    graph: Graph, yielding: set[str], commit: Callable[[str], object] | None = None
) -> Callable[[], Awaitable[None]]:
    downstreams: dict[str, list[str]] = {name: [] for name in graph}
    for name, upstreams in graph.items():
        for upstream in upstreams:
            downstreams[upstream].append(name)

    async def run() -> None:
        waiting = {name: len(upstreams) for name, upstreams in graph.items()}

        async def task(name: str) -> None:
            if name in yielding:
                await asyncio.sleep(0)
            body(name)
            if commit:
                commit(name)
            for downstream in downstreams[name]:
                waiting[downstream] -= 1
                if not waiting[downstream]:
                    group.create_task(task(downstream))

        async with asyncio.TaskGroup() as group:
            group.create_task(task(next(iter(graph))))

    return run

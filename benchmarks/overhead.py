"""The engine's cost for each async no-op task, beside the floor: python -m benchmarks.overhead"""

import asyncio
import gc
import platform
from collections.abc import Awaitable, Callable
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from asyncflow import DAG, Engine, task
from benchmarks import floor
from benchmarks.workloads import Graph, body, chain, fan, run_number, take_hops

REPETITIONS = 15


class Workload(NamedTuple):
    title: str
    graph: Graph
    runs: int = 1
    yielding: frozenset[str] = frozenset()
    """Tasks that give the loop a turn first, so that their downstreams wait on the bus."""
    by_hop: bool = False


WORKLOADS = [
    Workload("Chain of 1,000", chain(1000), yielding=frozenset({"t0"}), by_hop=True),
    Workload(
        "The same, every task yielding", chain(1000), yielding=frozenset(chain(1000)), by_hop=True
    ),
    Workload("Fan of 10,000", fan(10_000)),
    Workload("200 runs of 4 tasks at once", fan(2), runs=200),
]


@task
async def no_op(name: str) -> None:
    body(name)


@task
async def yields(name: str) -> None:
    await asyncio.sleep(0)
    body(name)


def build_dag(workload: Workload, kind: Any = no_op) -> DAG:
    with DAG("benchmark") as dag:
        for name, upstreams in workload.graph.items():
            output = (yields if name in workload.yielding else kind).override(task_id=name)(name)
            output.set_upstream([dag.get_task(upstream) for upstream in upstreams])
    return dag


async def measure(workload: Workload, run: Callable[[], Awaitable[object]]) -> float:
    """The median hop in microseconds, or tasks a second."""

    async def numbered(number: int) -> None:
        run_number.set(number)
        await run()

    gc.collect()
    start = perf_counter()
    await asyncio.gather(*map(numbered, range(workload.runs)))
    elapsed = perf_counter() - start
    hops = take_hops(workload.graph, workload.runs)
    return median(hops) if workload.by_hop else len(workload.graph) * workload.runs / elapsed


async def compare(workload: Workload) -> str:
    dag, bare = build_dag(workload), floor.build(workload.graph, set(workload.yielding))
    ours, floors = [], []
    for _ in range(REPETITIONS + 1):  # In turns, so that noise falls on both. The first warms up.
        async with Engine() as engine:
            ours.append(await measure(workload, lambda: engine.run(dag)))
        floors.append(await measure(workload, bare))
    return row(workload, median(ours[1:]), median(floors[1:]))


def row(workload: Workload, our: float, their: float) -> str:
    show = "{:.1f} µs a hop" if workload.by_hop else "{:,.0f} tasks/s"
    return f"| {workload.title} | {show.format(our)} | {show.format(their)} | {our / their:.2f} |"


async def main() -> None:
    print(f"Python {platform.python_version()}, {platform.machine()}, medians of {REPETITIONS}\n")
    print("| Work | asyncflow | Bare asyncio | Ratio |\n| --- | --- | --- | --- |")
    for workload in WORKLOADS:
        print(await compare(workload), flush=True)


if __name__ == "__main__":
    asyncio.run(main())

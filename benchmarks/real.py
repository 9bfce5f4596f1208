"""Tasks that pass values, log and have timeouts: python -m benchmarks.real [WFFORMAT_FILE...]

By hand is one asyncio task for each node. It awaits its upstreams, gets a copy of each value
through pickle, and runs the same body, under `asyncio.timeout` if the task has a timeout.
"""

import asyncio
import gc
import json
import logging
import pickle
import sys
from collections.abc import Awaitable, Callable
from graphlib import TopologicalSorter
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any, NamedTuple

from asyncflow import DAG, Engine, task
from benchmarks import values
from benchmarks.workloads import Graph, chain

REPETITIONS = 7
Body = Callable[..., Awaitable[Any]]
log = logging.Logger("app", logging.INFO)
log.addHandler(logging.NullHandler())


class Workload(NamedTuple):
    title: str
    graph: Graph
    body_of: Callable[[str], Body]
    timeout: float | None = None


def passing(first: Any, *, logs: bool = False, waits: bool = False) -> Callable[[str], Body]:
    async def body(*given: Any) -> Any:
        if logs:
            log.info("did %s", 1)
        if waits:
            await asyncio.sleep(0)
        return given[0] if given else first

    return lambda name: body


def recorded(path: Path) -> Workload:
    """Each task returns the list of the files that it made. It takes WfFormat 1.5."""
    tasks = json.loads(path.read_bytes())["workflow"]["specification"]["tasks"]
    names = {each["id"]: f"t{n}" for n, each in enumerate(tasks)}
    files = {names[each["id"]]: [{"name": name} for name in each["outputFiles"]] for each in tasks}
    graph = {names[each["id"]]: [names[above] for above in each["parents"]] for each in tasks}

    def body_of(name: str) -> Body:
        async def body(*given: Any) -> Any:
            return files[name]

        return body

    ordered = {name: graph[name] for name in TopologicalSorter(graph).static_order()}
    return Workload(f"Is one of {len(graph):,} in {path.stem.split('-')[0]}", ordered, body_of)


LONG, SHORT = chain(1000), chain(100)
WORKLOADS = [
    Workload(
        "Passes a model, logs a line and has a timeout",
        LONG,
        passing(values.ORDER, logs=True, waits=True),
        timeout=30,
    ),
    Workload("Passes a Pydantic model of 10 lines", LONG, passing(values.ORDER)),
    Workload("Passes the same as a dict", LONG, passing(values.ORDER.model_dump())),
    Workload("Passes 1,000 rows", SHORT, passing(values.ROWS)),
    Workload("Passes 10 dataclasses with dates and Decimals", LONG, passing(values.PAYMENTS)),
    Workload("Passes 21 chat messages", LONG, passing(values.MESSAGES)),
    Workload("Passes 8 vectors of 384 numbers", SHORT, passing(values.VECTORS)),
    Workload("Passes a number", LONG, passing(1)),
    Workload("The same, and logs a line", LONG, passing(1, logs=True)),
    Workload("The same, but waits once under a timeout", LONG, passing(1, waits=True), timeout=30),
]


async def by_hand(work: Workload, bodies: dict[str, Body]) -> Any:
    async def node(name: str) -> Any:
        given = [await tasks[above] for above in work.graph[name]]
        copies = [each if type(each) is int else pickle.loads(pickle.dumps(each)) for each in given]
        if work.timeout is None:
            return await bodies[name](*copies)
        async with asyncio.timeout(work.timeout):
            return await bodies[name](*copies)

    tasks = {name: asyncio.create_task(node(name)) for name in work.graph}
    return (await asyncio.gather(*tasks.values()))[-1]


async def compare(engine: Engine, work: Workload) -> str:
    bodies, outputs = {name: work.body_of(name) for name in work.graph}, dict[str, Any]()
    with DAG("real", default_args={"execution_timeout": work.timeout}) as dag:
        for name, above in work.graph.items():
            outputs[name] = task(bodies[name], task_id=name)(*map(outputs.get, above))
    ours, floors = [], []
    gc.collect()
    for _ in range(REPETITIONS + 1):
        start = process_time()
        run = await engine.run(dag)
        middle = process_time()
        wanted = await by_hand(work, bodies)
        ours.append(middle - start)
        floors.append(process_time() - middle)
        if run.state != "success" or run.result(name) != wanted:
            raise RuntimeError(f"{work.title}: the results differ")
    our, their = (median(times[1:]) / len(work.graph) * 1e6 for times in (ours, floors))
    return f"| {work.title} | {our:.1f} µs | {their:.1f} µs | {our / their:.2f} |"


async def main(files: list[str]) -> None:
    print("| Each task | asyncflow | By hand | Ratio |\n| --- | --- | --- | --- |")
    async with Engine(history=1) as engine:
        for work in (*WORKLOADS, *map(recorded, map(Path, files))):
            print(await compare(engine, work), flush=True)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))

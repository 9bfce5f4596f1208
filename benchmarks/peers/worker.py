"""One contender's turn, in its own environment. It appends a line of JSON for each case."""

import asyncio
import gc
import inspect
import json
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from statistics import median
from time import perf_counter
from uuid import uuid4

from benchmarks.peers import granularity, orders, service
from benchmarks.peers.adapters.base import Adapter, RunOnce
from benchmarks.peers.workloads import Case, check_work, checked_hops, set_work

# Wide enough to reach each of Airflow's 32 workers, whose first task is much slower.
WARM_UP = Case("fan", 40)
MOST_REPETITIONS = 10
# A service gets this many times a case's seconds, so that filling and draining count for little.
SERVICE_TIMES = 6


async def repetition(adapter: Adapter, case: Case, run: RunOnce, work: float = 0) -> dict:
    prefix = uuid4().hex[:8]
    run_ids = [f"{prefix}_{number}" for number in range(case.runs)]
    adapter.prepare(case, run_ids)
    set_work(work)
    gc.collect()
    start = perf_counter()
    if inspect.iscoroutinefunction(run):
        results = await asyncio.gather(*map(run, run_ids))
    else:
        results = [run(run_id) for run_id in run_ids]
    wall = perf_counter() - start
    details = await adapter.settle(case)
    graph, stamps = case.graph(), adapter.take_stamps()
    hops = sorted(checked_hops(graph, run_ids, stamps))
    check_work(stamps, work)
    if case.workload == "real":
        details |= orders.checked_passing(*results)
    return details | {
        "wall_s": wall,
        "hop_p50_us": median(hops),
        "hop_p99_us": hops[int(0.99 * len(hops))],
        "us_per_task": wall * 1e6 / (len(graph) * case.runs),
        "tasks_per_s": len(graph) * case.runs / wall,
        "runs_per_s": case.runs / wall,
    }


async def search(adapter: Adapter, case: Case, run: RunOnce) -> dict:
    async def wall_time(work: float) -> float:
        return (await repetition(adapter, case, run, work))["wall_s"]

    return await granularity.metg(wall_time, case.size)


async def repeat(adapter: Adapter, case: Case, seconds: float) -> list[dict]:
    """As many as fit in that time. Of several, the first is a further warm-up."""
    run = await (adapter.build_real if case.workload == "real" else adapter.build)(case)
    once = search if case.workload == "metg" else repetition
    deadline = perf_counter() + seconds
    repetitions = [await once(adapter, case, run)]
    while perf_counter() < deadline and len(repetitions) <= MOST_REPETITIONS:
        repetitions.append(await once(adapter, case, run))
    return repetitions[1:] or repetitions


async def load(adapter: Adapter, case: Case, seconds: float) -> list[dict]:
    serve = await adapter.build_service()
    await service.under_load(serve, max(case.size // 10, 1), seconds=0)
    gc.collect()
    return [await service.under_load(serve, case.size, seconds * SERVICE_TIMES)]


async def main(name: str, config: str, cases: list, seconds: float, report: str) -> None:
    cases = [Case(*case) for case in cases]
    adapter = import_module(f"benchmarks.peers.adapters.{name}").create(config)
    versions = {package: version(package) for package in adapter.packages}
    async with adapter.exit_stack:
        await adapter.start([WARM_UP, *cases])
        await repeat(adapter, WARM_UP, seconds=0)
        for case in cases:
            measure = load if case.workload == "service" else repeat
            line = {"versions": versions, "repetitions": await measure(adapter, case, seconds)}
            with Path(report).open("a") as file:
                print(json.dumps(line), file=file)


if __name__ == "__main__":
    asyncio.run(main(**json.loads(sys.argv[1])))

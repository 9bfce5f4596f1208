"""With a store, beside the floor with an fsynced commit a task: python -m benchmarks.durable"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median
from time import perf_counter

from asyncflow import DAG, EmptyOperator, Engine
from benchmarks import floor
from benchmarks.overhead import Workload, build_dag, measure, row
from benchmarks.workloads import chain, fan

REPETITIONS = 7
WORKLOADS = [
    Workload("Chain of 1,000", chain(1000), by_hop=True),
    Workload("Fan of 10,000", fan(10_000)),
    Workload("200 runs of 4 tasks at once", fan(2), runs=200),
]
TASKS_A_RUN = 50


async def compare(workload: Workload, folder: Path) -> str:
    dag, ours, floors = build_dag(workload), [], []
    with closing(sqlite3.connect(folder / "floor.db", isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
            "CREATE TABLE IF NOT EXISTS ended (name)"
        )
        bare = floor.build(
            workload.graph, set(), lambda name: db.execute("INSERT INTO ended VALUES (?)", (name,))
        )
        for _ in range(REPETITIONS + 1):
            async with Engine(store=folder / "state.db") as engine:
                ours.append(await measure(workload, lambda: engine.run(dag)))
            floors.append(await measure(workload, bare))
    return row(workload, median(ours[1:]), median(floors[1:]))


async def fill(store: Path, instances: int) -> None:
    with DAG("filler") as dag:
        for number in range(TASKS_A_RUN):
            EmptyOperator(task_id=f"t{number}")
    async with Engine(store=store) as engine:
        for _ in range(instances // TASKS_A_RUN // 20):
            await asyncio.gather(*(engine.run(dag) for _ in range(20)))
        if engine.store.query("SELECT count(*) FROM tries") != [(instances,)]:
            raise RuntimeError("the store does not hold what it should")


async def open_and_list(store: Path) -> float:
    start = perf_counter()
    async with Engine(dags=[DAG("filler")], store=store) as engine:
        if len(engine.store.list_runs(limit=20)) != 20:
            raise RuntimeError("runs are missing")
        return (perf_counter() - start) * 1000


async def opening(folder: Path) -> str:
    stores = folder / "small.db", folder / "large.db"
    await fill(stores[0], 1000)
    await fill(stores[1], 1_000_000)
    times = [[await open_and_list(store) for store in stores] for _ in range(51)]
    small, large = map(median, zip(*times[1:], strict=True))
    return (
        f"Opening a store and listing 20 runs: {small:.2f} ms with 1,000 instances, and "
        f"{large:.2f} ms with 1,000,000 ({stores[1].stat().st_size / 1e6:.0f} MB), "
        f"a ratio of {large / small:.2f}"
    )


async def main() -> None:
    print("| Work | asyncflow, stored | Floor, WAL FULL | Ratio |\n| --- | --- | --- | --- |")
    # In the working folder, as the temporary one may be in memory, where an fsync is free.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        for workload in WORKLOADS:
            print(await compare(workload, Path(folder)), flush=True)
        print(f"\n{await opening(Path(folder))}")


if __name__ == "__main__":
    asyncio.run(main())

"""With a store, beside the floor with an fsynced commit a task: python -m benchmarks.durable"""

import asyncio
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

from asyncflow import Engine
from benchmarks import floor
from benchmarks.overhead import Workload, build_dag, measure, row
from benchmarks.workloads import chain, fan

REPETITIONS = 7
WORKLOADS = [
    Workload("Chain of 1,000", chain(1000), by_hop=True),
    Workload("Fan of 10,000", fan(10_000)),
    Workload("200 runs of 4 tasks at once", fan(2), runs=200),
]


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


async def main() -> None:
    print("| Work | asyncflow, stored | Floor, WAL FULL | Ratio |\n| --- | --- | --- | --- |")
    # In the working folder, as the temporary one may be in memory, where an fsync is free.
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        for workload in WORKLOADS:
            print(await compare(workload, Path(folder)), flush=True)


if __name__ == "__main__":
    asyncio.run(main())

"""Opening a large store and a small one: python -m benchmarks.opening"""

import asyncio
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from asyncflow import DAG, EmptyOperator, Engine

TASKS_A_RUN = 50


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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        print(asyncio.run(opening(Path(folder))))

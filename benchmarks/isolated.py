"""An unchanged Airflow file, as `serve` runs it: python -m benchmarks.isolated"""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from asyncflow import DAG, DagFolder, Engine, Scheduler

CHAIN, WAITING, REPETITIONS = 200, 32, 3
CHAIN_FILE = f"""
from time import perf_counter
from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG, chain

def stamp():
    return perf_counter()

with DAG("measured"):
    chain(*(PythonOperator(task_id=f"t{{n}}", python_callable=stamp) for n in range({CHAIN})))
"""
WAITING_FILE = f"""
import time
import requests
import sqlalchemy.orm
from airflow.sdk import DAG, task

@task
def wait(number):
    print("waiting")
    time.sleep(600)

with DAG("measured", max_active_tasks={WAITING}):
    wait.expand(number=list(range({WAITING})))
"""


@asynccontextmanager
async def serving(text: str, executor: str | None = None) -> AsyncIterator[tuple[Engine, DAG]]:
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        (dags := Path(folder, "dags")).mkdir()
        (dags / "measured.py").write_text(text, "utf-8")
        async with (
            Engine(store=Path(folder, "state.db"), executor=executor) as engine,
            Scheduler(engine) as scheduler,
            DagFolder(scheduler, dags) as files,
        ):
            while "measured" not in scheduler.dags:
                if files.errors:
                    raise RuntimeError(files.errors)
                await asyncio.sleep(0.01)
            yield engine, scheduler.dags["measured"]


async def hop_ms(executor: str | None) -> float:
    hops = []
    async with serving(CHAIN_FILE, executor) as (engine, dag):
        for _ in range(REPETITIONS):
            run = await engine.run(dag)
            stamps = [run.result(f"t{number}") for number in range(CHAIN)]
            hops += [later - earlier for earlier, later in pairwise(stamps)]
    if min(hops) < 0:
        raise RuntimeError("a task started before its upstream had ended")
    return median(hops) * 1e3


async def waiting_mb() -> float:
    """By proportional set size, which counts a shared page once."""
    lines: asyncio.Queue[object] = asyncio.Queue()
    async with serving(WAITING_FILE) as (engine, dag):
        engine.subscribe_to_output(lines.put_nowait)
        run = await engine.start(dag)
        for _ in range(WAITING):
            await lines.get()
        family = psutil.Process().children(recursive=True)
        size = sum(each.memory_full_info().pss for each in family)
        await run.cancel()
    return float(size / 1e6)


async def main() -> None:
    print("| An Airflow file, with a store | Result |\n| --- | --- |")
    for name, executor in ("default settings", None), ('`executor="local"`', "local"):
        print(f"| Chain of {CHAIN}, {name} | {await hop_ms(executor):.2f} ms a hop |", flush=True)
    title = f"{WAITING} waiting tasks with `requests` and SQLAlchemy imported"
    print(f"| {title} | {await waiting_mb():.0f} MB in all their processes |")


if __name__ == "__main__":
    asyncio.run(main())

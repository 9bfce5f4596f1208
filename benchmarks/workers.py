"""Worker processes, Dask and PostgreSQL, each beside its bare call: python -m benchmarks.workers"""

import asyncio
import multiprocessing
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from time import perf_counter

import psycopg
from distributed import Client

from asyncflow import DAG, Engine, task
from benchmarks.cluster import scratch_cluster
from benchmarks.jobs import add_one, add_one_on_loop, burn
from benchmarks.postgres import scratch_server

REPETITIONS = 7
Work = Callable[[], Awaitable[object]]


def chain_of(function, length: int) -> DAG:
    """Each task is given the result of the one before."""
    with DAG("chain") as dag:
        value = 0
        for number in range(length):
            value = task(function, task_id=f"t{number}")(value)
    return dag


def running(engine: Engine, dag: DAG, result: object) -> Work:
    async def work() -> None:
        run = await engine.run(dag)
        assert run.result(dag.task_ids[-1]) == result

    return work


async def medians(*works: Work) -> list[float]:
    """They take turns, after one round to warm up."""
    times = [[] for _ in works]
    for _ in range(REPETITIONS + 1):
        for work, seconds in zip(works, times, strict=True):
            began = perf_counter()
            await work()
            seconds.append(perf_counter() - began)
    return [median(seconds[1:]) for seconds in times]


async def hops(name: str, floor: str, length: int, ours: Work, bare: Work) -> str:
    one, other = (seconds / length * 1e6 for seconds in await medians(ours, bare))
    return f"| {name} | {one:,.0f} µs a hop | {other:,.0f} µs, {floor} | {one / other:.2f} |"


async def cpu_bound() -> str:
    with DAG("burn") as dag:
        task(burn).expand(rounds=[1_000_000] * 8)
    result = [burn(1_000_000)] * 8
    async with Engine(executor="process", processes=2) as two, Engine() as threads:
        fast, slow = await medians(running(two, dag, result), running(threads, dag, result))
    return (
        f"| 8 CPU-bound tasks on 2 processes | {fast * 1e3:.0f} ms "
        f"| {slow * 1e3:.0f} ms, on threads | {slow / fast:.2f} times as fast |"
    )


async def process_hop(length: int = 500) -> str:
    async def bare() -> None:
        value = 0
        for _ in range(length):
            value = await asyncio.wrap_future(pool.submit(add_one, value))

    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        async with Engine(executor="process", processes=2) as engine:
            ours = running(engine, chain_of(add_one, length), length)
            return await hops("Chain on processes", "`ProcessPoolExecutor`", length, ours, bare)


async def dask_hop(folder: Path, length: int = 50) -> str:
    async def bare() -> None:
        value = 0
        for _ in range(length):
            value = await client.submit(add_one, value, pure=False)

    with scratch_cluster(folder, PYTHONPATH=str(Path(__file__).parents[1])) as cluster:
        cluster.add_worker()
        async with (
            Client(cluster.address, asynchronous=True) as client,
            Engine(executor="dask", dask=cluster.address) as engine,
        ):
            ours = running(engine, chain_of(add_one, length), length)
            return await hops("Chain on Dask", "`client.submit`", length, ours, bare)


async def postgres_hop(folder: Path, length: int = 1000) -> str:
    async def bare() -> None:
        for number in range(length):
            await db.execute("INSERT INTO ended VALUES (%s)", (f"t{number}",))

    with scratch_server(folder) as server:
        async with (
            await psycopg.AsyncConnection.connect(server.url, autocommit=True) as db,
            Engine(store=server.url) as engine,
        ):
            await db.execute("CREATE TABLE ended (name TEXT)")
            ours = running(engine, chain_of(add_one_on_loop, length), length)
            return await hops("Chain with PostgreSQL", "an awaited `INSERT`", length, ours, bare)


async def main() -> None:
    print("| Work | asyncflow | Beside | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as name:
        folder = Path(name).resolve()
        for row in cpu_bound(), process_hop(), dask_hop(folder), postgres_hop(folder):
            print(await row, flush=True)


if __name__ == "__main__":
    asyncio.run(main())

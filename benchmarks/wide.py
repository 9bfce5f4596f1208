"""Wide DAGs whose tasks pass values: python -m benchmarks.wide"""

import asyncio
import gc
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

from asyncflow import DAG, Engine, task

WIDTH, SHARED, REPETITIONS = 10_000, 2000, 5


def double(number: int) -> int:
    return number * 2


async def double_on_loop(number: int) -> int:
    return double(number)


def fan_into_reducer(function: Callable[[int], Any]) -> DAG:
    with DAG("fan") as dag:
        each = task(function)
        task(lambda numbers: sum(numbers), task_id="total")([each(n) for n in range(WIDTH)])
    return dag


async def seconds(work: Callable[[], Awaitable[int]], wanted: int) -> float:
    gc.collect()
    start = perf_counter()
    if await work() != wanted:
        raise RuntimeError("the total is wrong")
    return perf_counter() - start


async def total_of(engine: Engine, dag: DAG) -> int:
    return int((await engine.run(dag)).result("total"))


async def threads_into_reducer() -> str:
    async def bare() -> int:
        call = asyncio.get_running_loop().run_in_executor
        numbers = await asyncio.gather(*(call(None, double, n) for n in range(WIDTH)))
        return await call(None, sum, numbers)

    dag, wanted = fan_into_reducer(double), WIDTH * (WIDTH - 1)
    async with Engine(history=0) as engine:
        works = lambda: total_of(engine, dag), bare
        times = [[await seconds(work, wanted) for work in works] for _ in range(REPETITIONS + 1)]
    our, their = (WIDTH / median(each) for each in zip(*times[1:], strict=True))
    return (
        f"| {WIDTH:,} `def` tasks into one reducer | {our:,.0f} tasks/s, against {their:,.0f} with "
        f"`run_in_executor`: a ratio of {our / their:.2f} |"
    )


async def first_stored_run(folder: Path) -> str:
    times = []
    for number in range(REPETITIONS):
        async with Engine(store=folder / f"{number}.db") as engine:
            work = lambda: total_of(engine, fan_into_reducer(double_on_loop))  # noqa: E731
            times.append(await seconds(work, WIDTH * (WIDTH - 1)))
    return f"| Defining a fan of {WIDTH:,}, and its first stored run | {median(times):.2f} s |"


async def one_list_for_all() -> str:
    @task
    async def numbers() -> list[int]:
        return list(range(SHARED))

    @task
    async def pick(index: int, among: list[int]) -> int:
        return among[index]

    with DAG("shared") as dag:
        listed = numbers()
        picked = pick.partial(among=listed).expand(index=listed)
        task(lambda numbers: sum(numbers), task_id="total")(picked)
    async with Engine(history=0) as engine:
        wanted = sum(range(SHARED))
        times = [await seconds(lambda: total_of(engine, dag), wanted) for _ in range(REPETITIONS)]
    title = f"{SHARED:,} mapped tasks that each take the same list of {SHARED:,} numbers"
    return f"| {title} | {median(times):.2f} s |"


async def main() -> None:
    print("| Work | Result |\n| --- | --- |")
    print(await threads_into_reducer(), flush=True)
    print(await one_list_for_all(), flush=True)
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        print(await first_stored_run(Path(folder)))


if __name__ == "__main__":
    asyncio.run(main())

"""Calls beside the tasks of a static chain: python -m benchmarks.calls"""

import asyncio
import gc
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from asyncflow import DAG, Engine, Resource, TaskInstance, task

LENGTH, RECORDED, REPETITIONS = 1000, 10_000, 7


@task
async def add_one(number: int) -> int:
    return number + 1


@task(on_interrupt="rerun")
async def count(to: int, then_wait: bool = False, ti: TaskInstance = Resource()) -> int:
    number = 0
    for _ in range(to):
        number = await add_one.call(number)
    if then_wait:
        await ti.receive("go on")
    return number


def chains() -> tuple[DAG, DAG]:
    with DAG("called") as called:
        count.override(task_id="last")(LENGTH)
    with DAG("static") as static:
        number = add_one(0)
        for _ in range(LENGTH - 2):
            number = add_one(number)
        add_one.override(task_id="last")(number)
    return called, static


async def beside_a_chain(title: str, store: Path | None) -> str:
    async def microseconds(dag: DAG) -> float:
        gc.collect()
        start = perf_counter()
        if (await engine.run(dag)).result("last") != LENGTH:
            raise RuntimeError("the count is wrong")
        return (perf_counter() - start) / LENGTH * 1e6

    dags = chains()
    async with Engine(store=store, history=0) as engine:
        times = [[await microseconds(dag) for dag in dags] for _ in range(REPETITIONS + 1)]
    call, static = map(median, zip(*times[1:], strict=True))
    return f"| {title} | {call:.1f} µs, against {static:.1f} µs: a ratio of {call / static:.2f} |"


async def resuming(store: Path) -> float:
    with DAG("long") as dag:
        count(RECORDED, then_wait=True)
    async with Engine(store=store) as engine:
        async for event in (await engine.start(dag, run_id="r")).events():
            if event.state == "up_for_reschedule":
                break
    async with Engine(store=store) as engine:
        await engine.send(dag, "r", "go on")
    async with Engine(store=store) as engine:
        gc.collect()
        start = perf_counter()
        run = await engine.run(dag, run_id="r")
        seconds = perf_counter() - start
    if (run.result("count"), run.size) != (RECORDED, RECORDED + 2):
        raise RuntimeError("a call was lost or repeated")
    return seconds


async def main() -> None:
    print("| Work | Result |\n| --- | --- |")
    print(await beside_a_chain("A call and a static task, in memory", None), flush=True)
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        print(await beside_a_chain("The same, stored", Path(folder, "chain.db")), flush=True)
        seconds = median([await resuming(Path(folder, f"{number}.db")) for number in range(3)])
    print(f"| A caller with {RECORDED:,} recorded calls resumes and ends | {seconds:.2f} s |")


if __name__ == "__main__":
    asyncio.run(main())

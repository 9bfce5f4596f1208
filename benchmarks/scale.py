"""Wide mapping and cheap waiting: python -m benchmarks.scale

Each case has a process of its own, so that its peak memory is its own.
"""

import asyncio
import resource
import subprocess
import sys
import threading
from statistics import median
from time import perf_counter, process_time

from asyncflow import DAG, Engine, Run, task


@task
async def numbers(count: int) -> list[int]:
    return list(range(count))


@task
async def add_one(number: int) -> int:
    return number + 1


@task
async def total(values: list[int]) -> int:
    return sum(values)


def require(holds: bool, run: Run) -> None:
    if not holds or run.state != "success":
        raise RuntimeError(f"{run} did not do what was to be measured")


def peak_mb() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


async def sleepers(count: int = 100_000) -> str:
    """Each waits until all have begun, which shows that all are alive at once, then sleeps 1 s."""
    begun, everyone = 0, asyncio.Event()

    @task
    async def sleeper(number: int) -> int:
        nonlocal begun
        begun += 1
        if begun == count:
            everyone.set()
        await everyone.wait()
        await asyncio.sleep(1)
        return 1

    with DAG("sleepers") as dag:
        total(sleeper.expand(number=numbers(count)))
    async with Engine() as engine:
        run = await engine.run(dag)
    require(run.result("total") == count, run)
    result = f"{run.duration:.1f} s, {peak_mb()}"
    return f"| {count:,} mapped tasks that sleep 1 s, all at once | {result} |"


async def sensors(count: int = 10_000) -> str:
    @task.sensor(poke_interval=60)
    def never(number: int) -> bool:
        return False

    with DAG("sensors") as dag:
        never.expand(number=numbers(count))
    async with Engine() as engine:
        run = await engine.start(dag)
        waiting = 0
        async for event in run.events():
            waiting += event.state == "up_for_reschedule"
            if waiting == count:
                break
        cpu = process_time()
        await asyncio.sleep(1)
        cpu, threads = process_time() - cpu, threading.active_count() - 1
        if {instance.state for instance in run.get_task_instances("never")} != {
            "up_for_reschedule"
        }:
            raise RuntimeError("the sensors are not all waiting")
        await run.cancel()
    result = f"{threads} idle threads, {cpu:.1%} of a core, {peak_mb()}"
    return f"| {count:,} `def` sensors, waiting | {result} |"


async def mapped_over_mapped() -> str:
    async def microseconds_an_instance(count: int) -> float:
        with DAG("chained") as dag:
            total(add_one.expand(number=add_one.expand(number=numbers(count))))
        async with Engine() as engine:
            start = perf_counter()
            run = await engine.run(dag)
            elapsed = perf_counter() - start
        require(run.result("total") == sum(range(2, count + 2)), run)
        return elapsed / (2 * count) * 1e6

    small = median([await microseconds_an_instance(10_000) for _ in range(5)])
    large = median([await microseconds_an_instance(100_000) for _ in range(3)])
    return (
        f"| Mapped over mapped, 10,000 and 100,000 items | {small:.0f} and {large:.0f} µs an "
        f"instance, a ratio of {large / small:.2f} |"
    )


CASES = {case.__name__: case for case in (sleepers, sensors, mapped_over_mapped)}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(asyncio.run(CASES[sys.argv[1]]()))
    else:
        print("| Work | Result |\n| --- | --- |", flush=True)
        for name in CASES:
            subprocess.run([sys.executable, "-m", __spec__.name, name], check=True)

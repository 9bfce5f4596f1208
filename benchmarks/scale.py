"""Wide mapping and cheap waiting: python -m benchmarks.scale

Each case has a process of its own, so that its peak memory is its own.
"""

import asyncio
import resource
import subprocess
import sys
import threading
from statistics import median, quantiles
from time import perf_counter, process_time

from asyncflow import DAG, Engine, Run, task
from benchmarks.overhead import Workload, build_dag
from benchmarks.workloads import STAMPS, fan, run_number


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
        return await timed(dag, sum(range(2, count + 2))) / (2 * count) * 1e6

    small = median([await microseconds_an_instance(10_000) for _ in range(5)])
    large = await microseconds_an_instance(100_000)
    return (
        f"| Mapped over mapped, 10,000 and 100,000 items | {small:.0f} and {large:.0f} µs an "
        f"instance, a ratio of {large / small:.2f} |"
    )


async def timed(dag: DAG, expected: int) -> float:
    async with Engine() as engine:
        start = perf_counter()
        run = await engine.run(dag)
        elapsed = perf_counter() - start
    require(run.result("total") == expected, run)
    return elapsed


async def million() -> str:
    async def microseconds_a_task(count: int) -> float:
        with DAG("wide") as dag:
            total(add_one.expand(number=numbers(count)))
        return await timed(dag, sum(range(1, count + 1))) / count * 1e6

    small = median([await microseconds_a_task(10_000) for _ in range(5)])
    large = await microseconds_a_task(1_000_000)
    return (
        f"| 1,000,000 mapped tasks | {peak_mb()}; {large:.1f} µs a task against {small:.1f} µs at "
        f"10,000, a ratio of {large / small:.2f} |"
    )


async def stalls(mapped: bool = False) -> str:
    """How late a ticker that sleeps 1 ms at a time wakes, in a DAG's first run and its second."""

    async def delays_in(width: int) -> list[float]:
        delays: list[float] = []

        async def tick() -> None:
            while True:
                start = perf_counter()
                await asyncio.sleep(0.001)
                delays.append((perf_counter() - start - 0.001) * 1000)

        if mapped:
            with DAG("mapped") as dag:
                total(add_one.expand(number=numbers(width)))
        else:
            dag = build_dag(Workload("", fan(width)))
        run_number.set(0)
        async with Engine() as engine:
            ticker = asyncio.create_task(tick())
            for _ in range(2):
                await asyncio.sleep(0.005)
                run = await engine.run(dag)
                require(run.size == width + 2 and len(STAMPS) == run.size * (not mapped), run)
                STAMPS.clear()
            await asyncio.sleep(0.005)
            ticker.cancel()
        return delays

    narrow, wide = await delays_in(10_000), await delays_in(100_000)
    return (
        f"| The host's loop in a {'mapped ' * mapped}fan | Longest stall {max(narrow):.0f} ms at "
        f"10,000; p99 {quantiles(wide, n=100)[98]:.1f} ms and longest "
        f"{max(wide):.0f} ms at 100,000 |"
    )


async def mapped_stalls() -> str:
    return await stalls(mapped=True)


CASES = {
    case.__name__: case
    for case in (sleepers, sensors, mapped_over_mapped, million, stalls, mapped_stalls)
}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(asyncio.run(CASES[sys.argv[1]]()))
    else:
        print("| Work | Result |\n| --- | --- |", flush=True)
        for name in (name for name in CASES if name != "million"):  # That takes half a minute.
            subprocess.run([sys.executable, "-m", __spec__.name, name], check=True)

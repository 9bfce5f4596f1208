"""A run for each request, at a steady rate: python -m benchmarks.service

Requests arrive on a fixed timetable, whether or not earlier ones have been answered, and each is
timed from when it was due. Each case has a process of its own.
"""

import asyncio
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import quantiles
from time import perf_counter

from asyncflow import DAG, Engine, QueueFull, task
from benchmarks.workloads import Graph, fan

GRAPH: Graph = fan(6)
SLEEP = 0.02
RATE = 1000
SECONDS = 8


@task
async def call() -> None:
    await asyncio.sleep(SLEEP)


with DAG("request") as request:
    for name, upstreams in GRAPH.items():
        call.override(task_id=name)().set_upstream([request.get_task(up) for up in upstreams])


async def bare() -> None:
    await asyncio.sleep(SLEEP)
    await asyncio.gather(*(asyncio.sleep(SLEEP) for _ in range(len(GRAPH) - 2)))
    await asyncio.sleep(SLEEP)


def on(engine: Engine) -> Callable[[], Awaitable[None]]:
    async def handle() -> None:
        if (await engine.run(request)).state != "success":
            raise RuntimeError("a run has failed")

    return handle


async def offer(handle: Callable[[], Awaitable[None]], rate: int, seconds: float) -> list[float]:
    """The milliseconds that each request took, but for those that were refused."""
    times: list[float] = []

    async def one(due: float) -> None:
        try:
            await handle()
        except QueueFull:
            return
        times.append((perf_counter() - due) * 1000)

    start = perf_counter()
    async with asyncio.TaskGroup() as group:
        for number in range(int(rate * seconds)):
            if (wait := start + number / rate - perf_counter()) > 0:
                await asyncio.sleep(wait)
            group.create_task(one(start + number / rate))
    return times


def memory_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


async def steady() -> str:
    """The first 2 s are left out, in which the engine's history fills."""
    theirs = (await offer(bare, RATE, 2 + SECONDS))[2 * RATE :]
    async with Engine() as engine:
        ours = (await offer(on(engine), RATE, 2 + SECONDS))[2 * RATE :]
    if len(ours) != len(theirs):
        raise RuntimeError("runs were refused")
    our, their = quantiles(ours, n=100), quantiles(theirs, n=100)
    return (
        f"| {RATE:,} runs a second | p50 {our[49]:.1f} ms and p99 {our[98]:.1f} ms, against "
        f"{their[49]:.1f} and {their[98]:.1f} ms bare: {our[98] - their[98]:.1f} ms more at p99 |"
    )


async def overloaded() -> str:
    rate, seconds, samples = 10 * RATE, 10, []

    async def watch() -> None:
        while True:
            await asyncio.sleep(1)
            samples.append(memory_mb())

    async with Engine() as engine:
        watcher = asyncio.create_task(watch())
        served = len(await offer(on(engine), rate, seconds))
        watcher.cancel()
    half = len(samples) // 2
    return (
        f"| {rate:,} runs a second, for {seconds} s | {1 - served / rate / seconds:.0%} refused; "
        f"at most {max(samples[:half]):.0f} MB in the first half and {max(samples[half:]):.0f} MB "
        "in the second |"
    )


CASES = {case.__name__: case for case in (steady, overloaded)}

if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(asyncio.run(CASES[sys.argv[1]]()))
    else:
        print("| Offered | Result |\n| --- | --- |", flush=True)
        for case in CASES:
            subprocess.run([sys.executable, "-m", __spec__.name, case], check=True)

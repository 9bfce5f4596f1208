"""`def` tasks, Bash tasks and a whole process, beside bare asyncio: python -m benchmarks.kinds"""

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from statistics import median
from time import perf_counter

from asyncflow import DAG, BashOperator, Engine, chain, task
from benchmarks import workloads
from benchmarks.overhead import Workload, build_dag, measure, row
from benchmarks.workloads import body

REPETITIONS = 9
COMMANDS = 50


@task
def plain(name: str) -> None:
    body(name)


def in_executor(workload: Workload) -> Callable[[], Awaitable[None]]:
    def call(name: str) -> Awaitable[None]:
        return asyncio.get_running_loop().run_in_executor(None, copy_context().run, body, name)

    async def run() -> None:
        first, *middle, last = workload.graph
        await call(first)
        if workload.by_hop:
            for name in middle:
                await call(name)
        else:
            await asyncio.gather(*map(call, middle))
        await call(last)

    return run


async def threads(workload: Workload) -> str:
    dag, ours, floors = build_dag(workload, plain), [], []
    async with Engine(history=0) as engine:
        for _ in range(REPETITIONS + 1):
            ours.append(await measure(workload, lambda: engine.run(dag)))
            floors.append(await measure(workload, in_executor(workload)))
    return row(workload, median(ours[1:]), median(floors[1:]))


async def commands() -> str:
    with DAG("commands") as dag:
        chain(*(BashOperator(task_id=f"t{n}", bash_command="true") for n in range(COMMANDS)))

    async def on_engine() -> bool:
        return (await engine.run(dag)).state == "success"

    async def bare() -> bool:
        for _ in range(COMMANDS):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = await asyncio.create_subprocess_exec("bash", "-c", "true", **pipes)
            await process.communicate()
        return process.returncode == 0

    async def microseconds(run: Callable[[], Awaitable[bool]]) -> float:
        start = perf_counter()
        if not await run():
            raise RuntimeError("a command has failed")
        return (perf_counter() - start) / COMMANDS * 1e6

    async with Engine() as engine:
        times = [
            [await microseconds(run) for run in (on_engine, bare)] for _ in range(REPETITIONS + 1)
        ]
    our, their = map(median, zip(*times[1:], strict=True))
    return (
        f"| Chain of {COMMANDS} Bash tasks | {our:.0f} µs each | {their:.0f} µs each "
        f"| {our / their:.2f} |"
    )


OURS = """
import asyncio
from asyncflow import DAG, Engine, task

@task
async def step(n):
    return n + 1

with DAG("three") as dag:
    step(step(step(0)))

async def main():
    async with Engine() as engine:
        assert (await engine.run(dag)).result("step__2") == 3

asyncio.run(main())
"""
BARE = """
import asyncio

async def step(n):
    return n + 1

async def main():
    n = 0
    for _ in range(3):
        n = await asyncio.create_task(step(n))
    assert n == 3

asyncio.run(main())
"""


def whole_process() -> str:
    """The first of each writes the bytecode, as an installer would have."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}

    def milliseconds(script: str) -> float:
        start = perf_counter()
        subprocess.run([sys.executable, "-c", script], check=True, env=env)
        return (perf_counter() - start) * 1000

    times = [[milliseconds(script) for script in (OURS, BARE)] for _ in range(REPETITIONS + 1)]
    our, their = map(median, zip(*times[1:], strict=True))
    return (
        f"| A process that runs three tasks | {our:.0f} ms | {their:.0f} ms | {our / their:.2f} |"
    )


async def main() -> None:
    print("| Work | asyncflow | Bare asyncio | Ratio |\n| --- | --- | --- | --- |")
    print(await threads(Workload("Chain of 1,000 `def` tasks", workloads.chain(1000), by_hop=True)))
    print(await threads(Workload("Fan of 10,000 `def` tasks", workloads.fan(10_000))))
    print(await commands())
    print(whole_process())


if __name__ == "__main__":
    asyncio.run(main())

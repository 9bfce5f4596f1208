"""Running a graph by hand: one asyncio task for each node, with no features and no store."""

import asyncio
import multiprocessing
import operator
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import copy_context
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from asyncflow.bench import work
from asyncflow.bench.experiment import Experiment
from asyncflow.bench.scratch import Scratch

_AT_ONCE = 32
"""Threads or commands, as in an engine."""
_Call = Callable[..., Awaitable[Any]]


def _prepare_worker() -> None:
    """To find this, a worker imports the stand-in, which would otherwise delay its first task."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _send_result(call: Callable[[], object], pipe: Connection) -> None:
    pipe.send(call())


def _in_fork(call: Callable[[], object]) -> object:
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver, sender:
        child = multiprocessing.get_context("fork").Process(None, _send_result, args=(call, sender))
        child.start()
        sender.close()
        return receiver.recv()


async def _bare_call(experiment: Experiment, scratch: Scratch, stack: AsyncExitStack) -> _Call:
    """The usual way to await a task of that kind. It takes the arguments of `work.on_loop`."""
    submit, trial = asyncio.get_running_loop().run_in_executor, work.current_trial.get
    commands = asyncio.Semaphore(_AT_ONCE)

    async def bash(position: int, weight: float) -> None:
        file = trial().file
        assert file
        env = os.environ | {"AIRFLOW_CTX_DAG_RUN_ID": file.name}
        async with commands:
            command = work.in_bash(position, scratch.folder)
            await (await asyncio.create_subprocess_exec("bash", "-c", command, env=env)).wait()

    pool: Executor
    match experiment.kind:
        case "def":
            pool = stack.enter_context(ThreadPoolExecutor(_AT_ONCE))
            return lambda *args: submit(pool, copy_context().run, work.in_thread, *args)
        case "bash":
            return bash
        case "process" | "isolated":
            spawn = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(experiment.processes, spawn, _prepare_worker)
            stack.enter_context(pool)
            await asyncio.gather(*(submit(pool, os.getpid) for _ in range(experiment.processes)))
            how = _in_fork if experiment.kind == "isolated" else operator.call
            return lambda *args: submit(pool, how, partial(work.in_worker, *args, trial=trial()))
        case "dask":
            from distributed import Client

            client = Client(scratch.dask, asynchronous=True, set_as_default=False)
            await stack.enter_async_context(client)
            return lambda *args: client.submit(
                partial(work.in_worker, trial=trial()), *args, pure=False
            )
    return work.on_loop


@asynccontextmanager
async def by_hand(experiment: Experiment, scratch: Scratch) -> AsyncIterator[work.Runner]:
    upstreams, weights = experiment.workflow.upstreams, experiment.workflow.weights
    positions = {name: position for position, name in enumerate(upstreams)}
    counts = {name: len(above) for name, above in upstreams.items()}
    roots = [name for name, count in counts.items() if not count]
    downstreams: dict[str, list[str]] = {name: [] for name in upstreams}
    for name, above in upstreams.items():
        for each in above:
            downstreams[each].append(name)

    async def run(trial: work.Trial) -> None:
        work.current_trial.set(trial)
        waiting, results = counts.copy(), dict[str, bytes]()

        async def node(name: str) -> None:
            inputs = [results[each] for each in upstreams[name]] if trial.payload else ()
            results[name] = await call(positions[name], weights[name], *inputs)
            for below in downstreams[name]:
                waiting[below] -= 1
                if not waiting[below]:
                    group.create_task(node(below))

        async with asyncio.TaskGroup() as group:
            for name in roots:
                group.create_task(node(name))

    async with AsyncExitStack() as stack:
        call = await _bare_call(experiment, scratch, stack)
        yield run

"""Running a DAG from code that has no event loop."""

import asyncio
import sys
import threading
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import datetime, timedelta
from typing import Any, TypeVar

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.events import Event
from asyncflow.core.states import FINISHED, UP_FOR_RETRY, DagRunType
from asyncflow.engine.api.engine import Engine
from asyncflow.engine.api.internals import Overrides
from asyncflow.engine.api.run import Run
from asyncflow.engine.subscribers import TryOutput
from asyncflow.graph.dag import DAG
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.run_options import StartAt

T = TypeVar("T")


def run(
    dag: DAG[T],
    *,
    input: T | Mapping[str, Any] | None = None,
    conf: Mapping[str, Any] | None = None,
    run_id: str | None = None,
    logical_date: datetime | str | None = None,
    timeout: timedelta | float | None = None,
    labels: Mapping[str, str] | None = None,
    start_at: StartAt | None = None,
    tenant: str | None = None,
    **engine_options: Any,
) -> Run:
    """Run a DAG to its end, in an engine of its own. The other options are those of `Engine`."""
    engine = Engine(**engine_options)
    return run_to_end(
        engine,
        dag,
        input=input,
        conf=conf,
        run_id=run_id,
        logical_date=logical_date,
        timeout=timeout,
        labels=labels,
        start_at=start_at,
        tenant=tenant,
    )


class _DebugEngine(Engine):
    def _overrides(self) -> Overrides:
        return Overrides(runs_all_locally=True)  # So that a debugger reaches every task.


def test(
    dag: DAG, logical_date: datetime | None, conf: Mapping[str, Any] | None, input: Any
) -> Run:
    def show_output(output: TryOutput) -> None:
        print(f"[{output.task_id}] {output.entry.text}")

    def show_end(event: Event) -> None:
        if event.state in FINISHED or event.state is UP_FOR_RETRY:
            reason = f": {event.reason}" if event.reason else ""
            print(f"[{event.task_id or event.dag_id}] {event.state}{reason}")

    engine = _DebugEngine(delays=False)
    engine.subscribe_to_output(show_output)
    engine.subscribe(show_end)
    by_date = logical_date and dag.dialect.runs_go_by_logical_date
    run_id = DagRunType.MANUAL.generate_run_id(to_utc(logical_date)) if by_date else None
    ended = run_to_end(
        engine, dag, input=input, conf=conf, run_id=run_id, logical_date=logical_date
    )
    for instance in ended.get_task_instances():
        if instance.error:
            print(f"[{instance.name}] {instance.tries[-1].traceback}", file=sys.stderr)
    return ended


def run_to_end(engine: Engine, dag: DAG, **options: Any) -> Run:
    """Open the engine, and return when the run and those that it started have ended."""

    async def main() -> Run:
        async with engine:
            ended = await engine.run(dag, **options)
            await engine.join()
            return ended

    if asyncio._get_running_loop() is None:
        return run_in_new_loop(main())
    if _is_in_a_cell():
        return _run_in_thread(main())
    raise AsyncflowError(
        "This call would block a running event loop. "
        "Use `async with Engine() as engine: await engine.run(dag)`."
    )


def _is_in_a_cell() -> bool:
    """A notebook runs its cells on an event loop, which they are expected to block."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and hasattr(shell, "kernel") and current_try.get() is None


def _run_in_thread(main: Coroutine[Any, Any, T]) -> T:
    """An interrupt cancels it, as Ctrl-C does in a script."""

    async def announced() -> T:
        begun.set_result(asyncio.current_task())
        return await main

    begun: Future[Any] = Future()
    with ThreadPoolExecutor(1, "asyncflow-loop") as thread:
        outcome = thread.submit(copy_context().run, lambda: run_in_new_loop(announced()))
        try:
            return outcome.result()
        finally:
            if not outcome.done():
                (task := begun.result()).get_loop().call_soon_threadsafe(task.cancel)


async def _follow(work: asyncio.Task[Any]) -> None:
    try:
        await asyncio.wait([work])
    except asyncio.CancelledError:
        work.cancel()
        await asyncio.wait([work])
        raise


def run_in_new_loop(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, which however waits for ever for a task that ignores cancellation."""
    loop = asyncio.new_event_loop()
    try:
        # The runner turns Ctrl-C into a cancellation. It is not closed, as closing is what waits.
        runner, work = asyncio.Runner(loop_factory=lambda: loop), loop.create_task(main)
        while not work.done():
            # asyncio stops a loop if any task exits, such as one that a try's `wait_for` made.
            with suppress(SystemExit):
                runner.run(_follow(work))
        return work.result()
    finally:
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

"""Measuring the engine on this machine, with tasks that only note the time."""

from __future__ import annotations

import asyncio
import os
from contextvars import ContextVar
from statistics import median
from time import perf_counter
from typing import Any, Literal, NamedTuple

from asyncflow.core.errors import AsyncflowError
from asyncflow.engine.api.engine import Engine
from asyncflow.graph.dag import DAG
from asyncflow.operators.bash import BashOperator
from asyncflow.operators.decorators import task

Shape = Literal["chain", "fan", "runs"]
Kind = Literal["async", "def", "bash"]
_stamps: ContextVar[dict[str, float]] = ContextVar("asyncflow.stamps")


class Speed(NamedTuple):
    hops: list[float]
    """Seconds from a task's last upstream to the task itself, in ascending order."""
    tasks_per_second: float

    def percentile(self, share: float) -> float:
        return self.hops[min(int(share * len(self.hops)), len(self.hops) - 1)]


def _stamp(name: str) -> None:
    _stamps.get()[name] = perf_counter()


async def _stamp_on_loop(name: str) -> None:
    _stamps.get()[name] = perf_counter()


def _dag_of(shape: Shape, size: int, kind: Kind) -> DAG:
    stamp = task(_stamp if kind == "def" else _stamp_on_loop)

    def add(name: str, upstreams: list[Any]) -> Any:
        if kind == "bash":
            return upstreams >> BashOperator(task_id=name, bash_command="echo $EPOCHREALTIME")
        return upstreams >> stamp.override(task_id=name)(name)

    with DAG("bench", auto_register=False) as dag:
        last = add("head", [])
        if shape == "chain":
            for number in range(1, size):
                last = add(f"t{number}", [last])
        else:
            add("tail", [add(f"t{n}", [last]) for n in range(size if shape == "fan" else 2)])
    return dag


async def measure_speed(
    shape: Shape = "chain",
    size: int = 1000,
    kind: Kind = "async",
    *,
    store: str | os.PathLike[str] | None = None,
    repeat: int = 5,
) -> Speed:
    """Of a chain or a fan of `size` tasks, or of that many four-task runs at once.

    One more repetition comes first, to warm up. Each is checked to have run every task in order.
    """
    dag, count = _dag_of(shape, size, kind), size if shape == "runs" else 1

    async def one_run() -> dict[str, float]:
        stamps: dict[str, float] = {}
        _stamps.set(stamps)
        run = await engine.run(dag)
        if run.state != "success":
            raise AsyncflowError(f"A run has failed: {run.reason}")
        for name in dag.task_dict if kind == "bash" else ():
            if not run.result(name):
                raise AsyncflowError("Measuring Bash tasks needs Bash 5 or later.")
            stamps[name] = float(run.result(name).replace(",", "."))
        return stamps

    hops, rates = [], []
    async with Engine(store=store, max_queued_runs=count, history=0) as engine:
        for is_counted in [False] + [True] * repeat:
            start = perf_counter()
            runs = await asyncio.gather(*(one_run() for _ in range(count)))
            rates.append(count * len(dag.task_dict) / (perf_counter() - start))
            hops += [hop for stamps in runs for hop in _hops(dag, stamps)] * is_counted
    return Speed(sorted(hops), median(rates[1:]))


def _hops(dag: DAG, stamps: dict[str, float]) -> list[float]:
    below = (each for each in dag.tasks if each.upstream_task_ids)
    hops = [stamps[t.task_id] - max(stamps[up] for up in t.upstream_task_ids) for t in below]
    if min(hops) < 0:
        raise AsyncflowError("A task ran before its upstream, or the clock was set back.")
    return hops

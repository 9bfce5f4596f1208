"""The stand-in task, which notes when it ran, and the check of those notes."""

import os
import shlex
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any, NamedTuple

from asyncflow import AsyncflowError, Resource
from asyncflow.bench.graph import Graph

Stamp = tuple[int, float, float]
"""A task's position in its graph, its start and its end."""


class Trial(NamedTuple):
    """One run of a graph."""

    work: float
    payload: int
    stamps: list[Stamp]
    file: Path | None = None
    """Takes the stamps in place of the list, if the tasks are in other processes."""


Runner = Callable[[Trial], Coroutine[Any, Any, None]]
current_trial: ContextVar[Trial] = ContextVar("asyncflow.trial")
_random_bytes = lru_cache(1)(os.urandom)  # A store could compress zeros.


def _stand_in(
    trial: Trial, position: int, weight: float, inputs: tuple[bytes, ...]
) -> bytes | None:
    start = perf_counter()
    if trial.work:  # By CPU time, so that waiting for the GIL or a core is not counted as work.
        enough = thread_time() + trial.work * weight
        while thread_time() < enough:
            pass
    if inputs and any(len(each) != trial.payload for each in inputs):
        raise AsyncflowError("A payload has changed on its way.")
    trial.stamps.append((position, start, perf_counter()))
    return _random_bytes(trial.payload) if trial.payload else None


async def on_loop(position: int, weight: float, *inputs: bytes) -> bytes | None:
    return _stand_in(current_trial.get(), position, weight, inputs)


def in_thread(position: int, weight: float, *inputs: bytes) -> bytes | None:
    return _stand_in(current_trial.get(), position, weight, inputs)


def in_worker(
    position: int, weight: float, *inputs: bytes, trial: Trial = Resource()
) -> bytes | None:
    assert trial.file
    stamps: list[Stamp] = []
    result = _stand_in(trial._replace(stamps=stamps), position, weight, inputs)
    with open(trial.file, "ab", buffering=0) as file:  # One write, so that lines do not mix.
        file.write(b"%d %r %r\n" % stamps[0])
    return result


def in_bash(position: int, folder: Path) -> str:
    """The command. A trial's file is named after its run."""
    file = f'{shlex.quote(str(folder))}/"$AIRFLOW_CTX_DAG_RUN_ID"'
    return f"now=${{EPOCHREALTIME:?needs Bash 5 or later}}; echo {position} $now $now >> {file}"


def stamps_of(trial: Trial) -> list[Stamp]:
    if not (trial.file and trial.file.exists()):
        return trial.stamps
    lines = trial.file.read_text().replace(",", ".").splitlines()  # Bash follows the locale.
    trial.file.unlink()
    return [(int(task), float(start), float(end)) for task, start, end in map(str.split, lines)]


def checked_hops(graph: Graph, stamps: list[Stamp]) -> list[float]:
    """From each task's last upstream to itself. Raises unless each ran once and in order."""
    names = list(graph.upstreams)
    times: dict[str, tuple[float, float]] = {}
    for position, start, end in stamps:
        if names[position] in times:
            raise AsyncflowError(f"The task `{names[position]}` ran twice.")
        times[names[position]] = start, end
    hops = []
    for name, above in graph.upstreams.items():
        if name not in times:
            raise AsyncflowError(f"The task `{name}` did not run.")
        if above:
            hops.append(times[name][0] - max(times[each][1] for each in above))
            if hops[-1] < 0:
                raise AsyncflowError(f"The task `{name}` began before its upstreams had ended.")
    return hops

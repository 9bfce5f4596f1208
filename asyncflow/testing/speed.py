"""The hops and throughput of `asyncflow.bench`, on the caller's loop and with no floor."""

import asyncio
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple


class Speed(NamedTuple):
    hops: list[float]
    """Seconds from a task's last upstream to the task itself, in ascending order."""
    tasks_per_second: float

    def percentile(self, share: float) -> float:
        from asyncflow.bench.figures import percentile

        return percentile(self.hops, share)


async def measure_speed(
    shape: Literal["chain", "fan", "runs"] = "chain",
    size: int = 1000,
    kind: Literal["async", "def", "bash"] = "async",
    *,
    store: str | os.PathLike[str] | None = None,
    repeat: int = 5,
) -> Speed:
    """Of a chain or a fan of `size` tasks, or of that many four-task runs at once."""
    from asyncflow.bench.experiment import Experiment
    from asyncflow.bench.on_engine import on_engine
    from asyncflow.bench.scratch import Scratch
    from asyncflow.bench.timing import Timer

    experiment = Experiment(shape=shape, size=size, kind=kind, repeat=repeat)
    folder = await asyncio.to_thread(TemporaryDirectory[str], prefix="asyncflow-bench-")
    scratch = Scratch(Path(folder.name), None if store is None else os.fspath(store))
    try:
        async with on_engine(experiment, scratch) as run:
            timer = Timer(run, experiment, scratch.folder)
            _warm_up, *batches = [await timer.batch(experiment.runs, 0) for _ in range(repeat + 1)]
    finally:
        await asyncio.to_thread(folder.cleanup)
    tasks = experiment.runs * len(experiment.workflow.upstreams)
    hops = sorted(hop for batch in batches for hop in batch.hops)
    return Speed(hops, median(tasks / batch.seconds for batch in batches))

"""Timing one side, the engine or the floor. Every run is checked once the clock has stopped."""

import asyncio
import gc
from pathlib import Path
from secrets import token_hex
from time import perf_counter
from typing import NamedTuple

from asyncflow.bench.experiment import Experiment
from asyncflow.bench.rates import offer
from asyncflow.bench.work import Runner, Trial, checked_hops, stamps_of


class Batch(NamedTuple):
    seconds: float
    hops: list[float]


class Timer(NamedTuple):
    run: Runner
    experiment: Experiment
    folder: Path

    async def batch(self, runs: int, work: float) -> Batch:
        """Of that many runs, started at once."""
        trials = [self._trial(work) for _ in range(runs)]
        start = perf_counter()
        async with asyncio.TaskGroup() as group:
            for trial in trials:
                group.create_task(self.run(trial))
        return Batch(perf_counter() - start, await asyncio.to_thread(self._hops, trials))

    async def wall_time(self, work: float) -> float:
        return (await self.batch(self.experiment.runs, work)).seconds

    async def latencies(self, rate: float, backlog: int) -> list[float]:
        trials = []

        async def arrive() -> None:
            trials.append(trial := self._trial(self.experiment.work))
            await self.run(trial)

        gc.collect()  # Or else a low rate would pay for the garbage of an overload before it.
        latencies = await offer(arrive, rate, self.experiment.arrivals(rate), backlog)
        await asyncio.to_thread(self._hops, trials)
        return latencies

    def _trial(self, work: float) -> Trial:
        is_here = self.experiment.kind in ("async", "def")
        file = None if is_here else self.folder / token_hex(8)
        return Trial(work, self.experiment.payload, [], file)

    def _hops(self, trials: list[Trial]) -> list[float]:
        graph = self.experiment.workflow
        return [hop for trial in trials for hop in checked_hops(graph, stamps_of(trial))]

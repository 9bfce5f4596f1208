"""Carrying out an experiment, on the engine and on the floor in turns."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median
from typing import TypeVar

from asyncflow import AsyncflowError
from asyncflow.bench import figures
from asyncflow.bench.experiment import Experiment
from asyncflow.bench.figures import Block, Report
from asyncflow.bench.floor import by_hand
from asyncflow.bench.machine import describe_machine
from asyncflow.bench.metg import find_metg
from asyncflow.bench.on_engine import on_engine
from asyncflow.bench.rates import MOST_BACKLOG, takeoff
from asyncflow.bench.scratch import Scratch, scratch_for
from asyncflow.bench.timing import Timer

T = TypeVar("T")
OnProgress = Callable[[str, int, int], object]
"""Takes the stage's name, and its repetitions so far and in all. No clock runs meanwhile."""


def measure(experiment: Experiment, on_progress: OnProgress = lambda *_: None) -> Report:
    """Blocks, and runs an event loop of its own, so that nothing else is in the figures."""
    graph = experiment.workflow
    report = experiment.settings() | {
        "name": graph.name,
        "tasks": len(graph.upstreams) * experiment.runs,
        "edges": graph.edges * experiment.runs,
        "repeat": experiment.repeat,
        "machine": describe_machine(),
    }
    with scratch_for(experiment) as scratch:
        try:
            asyncio.run(_fill(report, experiment, scratch, on_progress))
        except ExceptionGroup as group:  # Runs that were started together fail for one reason.
            if isinstance(first := group.exceptions[0], AsyncflowError):
                raise first from None
            raise
    return report


async def _fill(
    report: Report, experiment: Experiment, scratch: Scratch, on_progress: OnProgress
) -> None:
    async with on_engine(experiment, scratch) as ours, by_hand(experiment, scratch) as floor:
        timers = [Timer(run, experiment, scratch.folder) for run in (ours, floor)]
        stages = _Stages(report, experiment, timers, on_progress)
        await stages.hops()
        if experiment.metg:
            await stages.metg()
        if experiment.rates:
            await stages.rates()


class _Stages:
    """Each adds its figures to the report. Its lists have the engine first, then the floor."""

    def __init__(
        self, report: Report, experiment: Experiment, timers: list[Timer], on_progress: OnProgress
    ) -> None:
        self._report, self._blocks = report, [report, report.setdefault("floor", {})]
        self._experiment, self._timers, self._on_progress = experiment, timers, on_progress

    async def _in_turns(
        self, stage: str, take: Callable[[Timer], Awaitable[T]], repeat: int | None = None
    ) -> list[list[T]]:
        """Alternate the engine and the floor, so that a change of machine speed affects both."""
        repeat = repeat or self._experiment.repeat
        taken: list[list[T]] = [[], []]
        for done in range(repeat):
            self._on_progress(stage, done, repeat)
            for timer, results in zip(self._timers, taken, strict=True):
                results.append(await take(timer))
        self._on_progress(stage, repeat, repeat)
        return taken

    async def hops(self) -> None:
        experiment, tasks = self._experiment, self._report["tasks"]
        take = partial(Timer.batch, runs=experiment.runs, work=experiment.work)
        await self._in_turns("warming up", take, 1)
        for block, batches in zip(self._blocks, await self._in_turns("hops", take), strict=True):
            hops, speeds = [b.hops for b in batches], [tasks / b.seconds for b in batches]
            figures.add_percentiles(block, figures.HOPS, hops)
            figures.add_median(block, "tasks_per_second", speeds)
            if experiment.work:
                share = experiment.work / experiment.cores
                figures.add_median(block, "efficiency", [speed * share for speed in speeds])
            block["histogram"] = figures.histogram(hops)

    async def metg(self) -> None:
        tasks, cores = self._report["tasks"], self._experiment.cores
        sides = await self._in_turns("METG", lambda timer: find_metg(timer.wall_time, tasks, cores))
        self._report["metg_cores"] = cores
        for block, found in zip(self._blocks, sides, strict=True):
            figures.add_median(block, "metg_us", [f.seconds and f.seconds * 1e6 for f in found])
            typical = sorted(found, key=lambda f: f.seconds or math.inf)[len(found) // 2]
            block["metg_curve"] = [
                {"granularity_us": point.granularity * 1e6, "efficiency": point.efficiency}
                for point in typical.curve
            ]

    async def rates(self) -> None:
        experiment = self._experiment
        # Workers start when they are first needed, and one run may not have needed them all.
        await self._in_turns("warming up", lambda timer: timer.batch(experiment.processes, 0), 1)
        lone = await self._in_turns("one run", partial(Timer.batch, runs=1, work=experiment.work))
        alone = [median(batch.seconds for batch in batches) for batches in lone]
        # About two seconds' worth, so that an overload soon drains.
        most = [min(max(round(2 / seconds), 20), MOST_BACKLOG) for seconds in alone]
        backlogs = {timer.run: runs for timer, runs in zip(self._timers, most, strict=True)}

        async def take(rate: float, timer: Timer) -> list[float]:
            return await timer.latencies(rate, backlogs[timer.run])

        medians: list[dict[float, float]] = [{}, {}]
        for rate in self._report["offered_rates"]:
            sides = await self._in_turns(f"{rate:,g} runs a second", partial(take, rate))
            ours, floor = points = [self._at_rate(rate, latencies) for latencies in sides]
            self._report.setdefault("rates", []).append({"rate": rate, **ours, "floor": floor})
            for by_rate, point in zip(medians, points, strict=True):
                by_rate[rate] = math.inf if point["unsent"] else point["p50_us"] / 1e6
        for block, by_rate, seconds in zip(self._blocks, medians, alone, strict=True):
            block |= {"one_run_us": seconds * 1e6, "takeoff_rate": takeoff(by_rate, seconds)}

    def _at_rate(self, rate: float, latencies: list[list[float]]) -> Block:
        runs, due = sum(map(len, latencies)), self._experiment.arrivals(rate) * len(latencies)
        block = {"runs": runs, "unsent": due - runs}
        figures.add_percentiles(block, figures.LATENCIES, latencies)
        return block

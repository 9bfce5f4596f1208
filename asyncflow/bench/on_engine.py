"""Running a graph on asyncflow."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from asyncflow import DAG, AsyncflowError, BashOperator, Engine, task
from asyncflow.bench import work
from asyncflow.bench.experiment import Experiment
from asyncflow.bench.rates import MOST_BACKLOG
from asyncflow.bench.scratch import Scratch


def _dag_of(experiment: Experiment, folder: Path) -> DAG:
    functions: dict[str, Callable[..., Any]] = {"async": work.on_loop, "def": work.in_thread}
    stand_in, graph = task(functions.get(experiment.kind, work.in_worker)), experiment.workflow
    made: dict[str, Any] = {}
    with DAG("bench", auto_register=False) as dag:
        for position, (name, names_above) in enumerate(graph.upstreams.items()):
            # A recorded task's name may not be a valid id.
            task_id, above = f"t{position}", [made[each] for each in names_above]
            if experiment.kind == "bash":
                command = work.in_bash(position, folder)
                made[name] = BashOperator(task_id=task_id, bash_command=command)
            else:
                arguments = position, graph.weights[name], *(above if experiment.payload else ())
                made[name] = stand_in.override(task_id=task_id)(*arguments)
            above >> made[name]
    return dag


@asynccontextmanager
async def on_engine(experiment: Experiment, scratch: Scratch) -> AsyncIterator[work.Runner]:
    dag, has_workers = _dag_of(experiment, scratch.folder), experiment.has_workers

    async def run(trial: work.Trial) -> None:
        work.current_trial.set(trial)
        run_id = trial.file.name if trial.file else None
        ended = await engine.run(
            dag, run_id=run_id, resources={"trial": trial} if has_workers else None
        )
        if ended.state != "success":
            raise AsyncflowError(f"A run has failed: {ended.reason}")

    async with Engine(
        store=scratch.store,
        executor=experiment.kind if has_workers else "local",
        processes=experiment.processes,
        dask=scratch.dask,
        max_queued_runs=max(experiment.runs, MOST_BACKLOG),
        history=0,
    ) as engine:
        yield run

"""Following a clear from an `ExternalTaskMarker` into the run that it names."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import describe
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.tries import Try
from asyncflow.engine.tries.backend import LocalBackend
from asyncflow.runtime.rendering import Renderer


async def marked(run: RunState, cleared: Iterable[str]) -> list[tuple[RunState, str, int]]:
    """For each marker among those tasks whose run exists: that run, its task, and the depth."""

    def target(task_id: str) -> tuple[str, str | None, str, int]:
        instance = run.graph[task_id]
        marks = instance.node.task.marked_task
        assert marks
        context = LocalBackend.of(run, instance, Try(instance.try_number)).context
        context["execution_date"] = run.info.logical_date  # A stored outline has no dialect.
        try:
            render = Renderer(instance.node.task, context, as_text=True).render
            dag_id, name, date = map(render, marks[:3])
            moment = to_utc(date).timestamp() if date else run.info.logical_time
        except Exception as error:
            problem = f"The marker `{task_id}` cannot be followed: {describe(error)}"
            raise AsyncflowError(problem) from None
        return dag_id, storage.history.run_id_at(dag_id, moment), name, marks[3]

    storage, found = storage_of(run), []
    for task_id in (name for name in cleared if run.graph[name].node.task.marked_task):
        dag_id, run_id, name, depth = await storage.read(partial(target, task_id))
        if (other := run_id and await storage.find(dag_id, run_id)) and name in other.graph:
            found.append((other, name, depth))
    return found

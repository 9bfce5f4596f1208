"""Airflow 2's `operator.run()`, with which projects test one task."""

from collections.abc import Iterator
from datetime import UTC, datetime

from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError, AsyncflowError
from asyncflow.core.states import FAILURES
from asyncflow.engine.api.blocking import run_in_new_loop
from asyncflow.engine.api.engine import Engine
from asyncflow.graph.dag import DAG
from asyncflow.graph.task import Task
from asyncflow.graph.timetables import DataInterval, TimeRestriction


def run(
    task: Task,
    start_date: datetime | None = None,
    end_date: datetime | None = None,
    ignore_first_depends_on_past: bool = True,
    wait_for_past_depends_before_skipping: bool = False,
    ignore_ti_state: bool = False,
    mark_success: bool = False,
    test_mode: bool = False,
    session: object = None,
) -> None:
    """One try for each interval between the dates. It raises the first error."""
    if not (first := start_date or task.start_date):
        raise ArgumentError(f"`{task.task_id}` has no start_date, so give one to run().")
    last = end_date or task.end_date or datetime.now(UTC)
    span = DataInterval(to_utc(first), to_utc(last))
    for interval in () if mark_success else _intervals(task.dag, span):
        run_in_new_loop(_try_once(task, interval))


def _intervals(dag: DAG, span: DataInterval) -> Iterator[DataInterval]:
    """The first begins with the span, even if the schedule has no run there."""
    bounds = TimeRestriction(*span, catchup=True)
    coming = dag.calendar._ask(None, bounds)
    if not coming or coming.logical_date != span.start:
        yield DataInterval(span.start, coming.logical_date if coming else span.end)
    while coming:
        yield coming.data_interval
        coming = dag.calendar._ask(coming.data_interval, bounds)


async def _try_once(task: Task, interval: DataInterval) -> None:
    async with Engine(executor="local") as engine:  # So that the test's mocks apply.
        ended = await engine.test_task(
            task.dag, task.task_id, logical_date=interval.start, data_interval=interval
        )
        await engine.join()
    for instance in ended.get_task_instances(task.task_id):
        if instance.state in FAILURES:
            raise instance.error or AsyncflowError(f"`{task.task_id}` is {instance.state}.")

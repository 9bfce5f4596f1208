"""The `ti` that a task sees."""

from __future__ import annotations

from collections.abc import Collection, Coroutine, Iterable
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from asyncflow.core.blocking import may_block
from asyncflow.core.errors import ArgumentError, MappingError
from asyncflow.core.states import DagRunType, TaskInstanceState
from asyncflow.graph.arguments import convert, duration, optional
from asyncflow.graph.inputs import input_model
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.backend import calling_try
from asyncflow.runtime.calls import awaitable
from asyncflow.runtime.dag_run import actual_date, log_url_of, task_states

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.core.outcomes import Outcome
    from asyncflow.graph.task import Task
    from asyncflow.runtime.backend import Backend
    from asyncflow.runtime.context import Context
    from asyncflow.runtime.dag_run import DagRun, OtherInstance


def _not_negative(delay: Any) -> float:
    """A negative delay counts as zero, since the time left until a moment may be negative."""
    return max(duration(delay).total_seconds(), 0)


class TaskInstanceKey(NamedTuple):
    dag_id: str
    task_id: str
    run_id: str
    try_number: int = 1
    map_index: int = -1


class TaskInstance:
    """`ti`: a running task's view of itself, its run and the XComs of other tasks."""

    test_mode = False

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.task_id = backend.task_id
        self.map_index = backend.map_index
        self.try_number = backend.number

    def xcom_push(
        self, key: str, value: Any, execution_date: object = None, session: object = None
    ) -> None:
        """Leave a value for later tasks. A retry starts without the earlier try's values."""
        if own := self._backend.run.dag.dialect.xcom_backend:
            may_block()
            place = self._place(self.task_id, self.map_index, key)
            value = own.serialized(value, **place)
            if self._is_mapped_over(self.task_id):  # The engine must see the list itself.
                value = own.deserialized(value, **place)
        self._backend.xcom_push(key, value)

    def _place(self, task_id: str | None, map_index: int, key: str | None) -> dict[str, Any]:
        run = {"dag_id": self.dag_id, "run_id": self.run_id}
        return {"key": key, "task_id": task_id, "map_index": map_index, **run}

    def _is_mapped_over(self, task_id: str | None) -> bool:
        plan = self._backend.run.dag.plan
        return task_id in plan.positions and plan.nodes[plan.positions[task_id]].feeds_mapping

    def _pull(
        self,
        task_id: str | None,
        key: str | None,
        dag_id: str | None = None,
        run_id: str | None = None,
        include_prior_dates: bool = False,
        indexes: Collection[int] | None = None,
    ) -> dict[int, Any]:
        found = self._backend.xcom_pull(task_id, key, dag_id, run_id, include_prior_dates, indexes)
        own = self._backend.run.dag.dialect.xcom_backend
        if not (own and found) or (dag_id in (None, self.dag_id) and self._is_mapped_over(task_id)):
            return found
        may_block()
        run = {"dag_id": dag_id or self.dag_id, "run_id": run_id or self.run_id}
        return {
            index: own.deserialized(stored, **self._place(task_id, index, key) | run)
            for index, stored in found.items()
        }

    def xcom_pull(
        self,
        task_ids: str | Iterable[str] | None = None,
        dag_id: str | None = None,
        key: str | None = RETURN_KEY,
        include_prior_dates: bool = False,
        *,
        map_indexes: int | Iterable[int] | None = None,
        default: Any = None,
        run_id: str | None = None,
        session: object = None,
    ) -> Any:
        """A copy of one task's value, or a list if several tasks or map indexes are meant."""
        dialect = self._backend.run.dag.dialect
        if key is None and not dialect.pull_searches_all_tasks:
            raise ArgumentError("`key=None`, for any key, works only in an Airflow 2 DAG.")
        if task_ids is None and not dialect.pull_searches_all_tasks:
            task_ids = self.task_id
        one_task = task_ids is None or isinstance(task_ids, str)
        one_index = map_indexes is None or isinstance(map_indexes, int)
        indexes: Any = (
            [map_indexes] if isinstance(map_indexes, int) else map_indexes and [*map_indexes]
        )
        values = dialect.pulled_list()
        for name in [task_ids] if task_ids is None or isinstance(task_ids, str) else task_ids:
            found = self._pull(name, key, dag_id, run_id, include_prior_dates, indexes)
            if map_indexes is None and found and -1 not in found:
                one_index = False
            for index in (found or [-1]) if indexes is None else indexes:
                if index in found or not dialect.pull_drops_gaps:
                    values.append(found.get(index, default))
        if one_task and one_index:
            return values[0] if values else default
        return values

    def output_of(self, task: Task, key: str, default: Any) -> Any:
        """The value that a task's output stands for in this instance's arguments."""
        dag, group = self._backend.run.dag, task.mapped_group
        if group and group is dag.task_dict[self.task_id].mapped_group:
            index = self.map_index
        elif group or task.is_mapped:
            values = dag.dialect.mapped_list(self._pull(task.task_id, key).values())
            return None if not values and dag.dialect.empty_map_gives_none else values
        elif key == RETURN_KEY and task.task_id in dag.task_dict and not dag.dialect.xcom_backend:
            return self._backend.result_of(task.task_id)
        else:
            index = -1
        return self._pull(task.task_id, key, indexes=(index,)).get(index, default)

    def outcomes_of(self, task_id: str) -> list[Outcome[Any]]:
        """How each instance of a mapped task has ended."""
        return self._backend.outcomes(task_id)

    def emit(self, data: Any) -> None:
        """Put progress, such as a token or a percentage, on the run's stream of events."""
        self._backend.emit(data)

    def sleep(self, delay: timedelta | float) -> Coroutine[Any, Any, None]:
        """Wait without a slot. A later try waits only for what is left."""
        return calling_try("ti.sleep").sleep(convert("delay", delay, _not_negative))

    def receive(
        self, name: str, model: type | None = None, *, timeout: timedelta | float | None = None
    ) -> Coroutine[Any, Any, Any]:
        """The next message that `engine.send` has put into the run's inbox under that name.

        With a dataclass or a Pydantic `model`, it is an instance of that. At the `timeout` it
        raises `TimeoutError`. A later try gets the same outcome again.
        """
        backend = calling_try("ti.receive")
        if not isinstance(name, str):
            raise ArgumentError(f"A message's name is text, not {name!r}.")
        kind = convert("model", model, optional(input_model))
        most = convert("timeout", timeout, optional(_not_negative))

        async def receive() -> Any:
            for value in await backend.receive(name, kind, most):
                return value
            raise TimeoutError(f"No message `{name}` came in time.")

        return receive()

    def get_signal(self, name: str, default: Any = None, *, map_index: int = -1) -> Any:
        """What the run was sent under that name, even if its task never came to take it."""
        return next(iter(self._backend.signal_sent(name, map_index)), default)

    def mapped_item(self) -> Any:
        """This instance's own part of what its task, or its group, is mapped over."""
        items = self._backend.mapped_items()
        if items is None:
            raise MappingError("A mapped group's argument can be used only inside that group.")
        return items[self.map_index]

    def skip(self, task_ids: Iterable[str], reason: str) -> None:
        """Have these tasks skipped when this one ends, unless they have started."""
        self._backend.skip(task_ids, reason)

    @property
    def dag_id(self) -> str:
        return self._backend.run.dag_id

    @property
    def run_id(self) -> str:
        return self._backend.run.run_id

    @property
    def idempotency_key(self) -> str:
        """The same in all of this instance's tries, for a service that drops repeated requests."""
        from hashlib import sha256

        task_id, instance = self._backend.identity()
        name = f"{self.dag_id}/{self.run_id}/{task_id}/{instance}"
        return sha256(name.encode()).hexdigest()[:32]

    @property
    def task(self) -> Task:
        return self._backend.task

    @property
    def state(self) -> TaskInstanceState | None:
        return self._backend.summary().state

    @cached_property
    def max_tries(self) -> int:
        """The number of its last try, less one.

        As in Airflow, a clear raises it, and assigning to it does not change the retries.
        """
        return self.task.retries + self._backend.forgiven

    @property
    def operator(self) -> str:
        return self.task.task_type

    @property
    def pool(self) -> str:
        return self.task.pool

    @property
    def queue(self) -> str:
        return self.task.queue

    @property
    def logical_date(self) -> DateTime | None:
        return self._backend.run.logical_date if self._backend.run.has_dates else None

    execution_date = logical_date

    @property
    def start_date(self) -> datetime | None:
        return actual_date(self._backend.summary().started, self._backend.run.dag)

    @property
    def end_date(self) -> datetime | None:
        return actual_date(self._backend.summary().ended, self._backend.run.dag)

    @property
    def duration(self) -> float | None:
        own = self._backend.summary()
        return own.ended - own.started if own.started and own.ended else None

    @property
    def hostname(self) -> str:
        import socket

        return socket.gethostname()

    @property
    def log_url(self) -> str:
        return log_url_of(self)

    mark_success_url = log_url

    @property
    def key(self) -> TaskInstanceKey:
        return TaskInstanceKey(
            self.dag_id, self.task_id, self.run_id, self.try_number, self.map_index
        )

    @property
    def prev_attempted_tries(self) -> int:
        return self.try_number

    def current_state(self, session: object = None) -> TaskInstanceState | None:
        return self.state

    def get_previous_dagrun(
        self, state: str | None = None, session: object = None
    ) -> DagRun | None:
        dag, run = self._backend.run.dag, self.dag_run.get_previous_dagrun(state)
        if dag.dialect.previous_run_is_scheduled and dag.catchup and dag.timetable.can_be_scheduled:
            while state is None and run and run.run_type == DagRunType.MANUAL:
                run = run.get_previous_dagrun()
        return run

    def get_previous_ti(
        self, state: str | None = None, session: object = None
    ) -> OtherInstance | None:
        run = self.get_previous_dagrun(state)
        return run.get_task_instance(self.task_id, map_index=self.map_index) if run else None

    get_task_states = staticmethod(task_states)

    @property
    def dag_run(self) -> DagRun:
        return self.get_dagrun()

    def get_dagrun(self, session: object = None) -> DagRun:
        dag_run: DagRun = self._backend.context["dag_run"]
        return dag_run

    def get_template_context(self, session: object = None) -> Context:
        return self._backend.context

    axcom_push, axcom_pull = awaitable(xcom_push), awaitable(xcom_pull)
    aget_signal, aget_task_states = awaitable(get_signal), staticmethod(awaitable(task_states))
    aget_previous_dagrun = awaitable(get_previous_dagrun)
    aget_previous_ti = awaitable(get_previous_ti)

    def __repr__(self) -> str:
        index = f" map_index={self.map_index}" * (self.map_index >= 0)
        return f"<TaskInstance: {self.dag_id}.{self.task_id} {self.run_id}{index} [{self.state}]>"

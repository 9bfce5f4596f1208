"""The DAG: a set of tasks, the edges between them, and the settings that its runs share."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime, timedelta, tzinfo
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from asyncflow.core import signatures
from asyncflow.core.dates import to_utc
from asyncflow.core.dialect import ASYNCFLOW, Dialect
from asyncflow.core.errors import DefinitionError, Location, TaskNotFound
from asyncflow.core.wording import did_you_mean
from asyncflow.graph import arguments, scope
from asyncflow.graph.arguments import at_least, convert, optional
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.ids import Namespace, check_id
from asyncflow.graph.inputs import RunInput, input_model
from asyncflow.graph.options import Callbacks, executor_name
from asyncflow.graph.outputs import RETURN_KEY, XComArg
from asyncflow.graph.params import NOTSET, DagParam, ParamsDict
from asyncflow.graph.plan import Plan, compile_plan
from asyncflow.graph.schedules import create_timetable
from asyncflow.graph.source import DagFile, FileEnvironment, caller, is_overridden
from asyncflow.graph.task import TASK_OPTIONS, Task
from asyncflow.graph.timetables import DagRunInfo, DataInterval, Timetable

if TYPE_CHECKING:
    import typing_extensions

    from asyncflow.engine.api.children import KeyedDag
    from asyncflow.engine.api.run import Run
    from asyncflow.graph.calendar import Calendar
    from asyncflow.graph.deadlines import DeadlineAlert
    from asyncflow.graph.jinja import Templates

    Input = typing_extensions.TypeVar("Input", default=Any)
else:
    Input = TypeVar("Input")
P = ParamSpec("P")
Model = TypeVar("Model")

# Arguments that matter only to Airflow's own web server and deployment.
_WITHOUT_EFFECT = frozenset(
    {"access_control", "owner_links", "disable_bundle_versioning", "rerun_with_latest_version"}
)


class _NoInput(DefinitionError, AttributeError):
    pass


class DAG(Generic[Input]):
    """A workflow. Tasks join it inside `with DAG(...)`, or through their `dag=` argument."""

    dialect: Dialect = ASYNCFLOW
    parent_dag: DAG | None = None
    """The DAG of which it is a SubDAG."""
    file: DagFile | None = None
    module: ModuleType | None = None
    environment: FileEnvironment | None = None
    """The file that built the DAG, the module that it became, and that file's environment."""
    schedule_refusal: str | None = None
    """Why no scheduler may take it, if so."""
    deadlines: Sequence[DeadlineAlert] = ()

    def __init__(
        self,
        dag_id: str,
        description: str | None = None,
        *,
        schedule: Any = NOTSET,
        start_date: datetime | None = None,
        end_date: datetime | None = None,
        catchup: bool | None = None,
        default_args: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        input: type[Input] | None = None,
        version: str | None = None,
        max_active_tasks: int | None = None,
        max_active_runs: int | None = None,
        pools: Mapping[str, int] | None = None,
        executor: str | None = None,
        max_consecutive_failed_dag_runs: int = 0,
        dagrun_timeout: timedelta | float | None = None,
        fail_fast: bool = False,
        on_success_callback: Callbacks = None,
        on_failure_callback: Callbacks = None,
        template_searchpath: str | Iterable[str] | None = None,
        template_undefined: type | None = None,
        user_defined_macros: Mapping[str, Any] | None = None,
        user_defined_filters: Mapping[str, Any] | None = None,
        jinja_environment_kwargs: Mapping[str, Any] | None = None,
        render_template_as_native_obj: bool = False,
        tags: Iterable[str] | None = None,
        doc_md: str | None = None,
        dag_display_name: str | None = None,
        is_paused_upon_creation: bool | None = None,
        auto_register: bool = True,
        **others: Any,
    ) -> None:
        self.dag_id = check_id("DAG id", dag_id)
        for name in others.keys() - _WITHOUT_EFFECT:
            known = signatures.signature(DAG).parameters
            raise arguments.unknown_argument(f"The DAG `{dag_id}`", name, known)
        vars(self).update(others)
        self.version = None if version is None else check_id("version", version)
        self.location = caller()
        self.fileloc = os.path.abspath(self.location.file)
        self.description = description
        self.tags = arguments.as_list(tags)
        self.doc_md = doc_md
        self.dag_display_name = dag_display_name or dag_id
        self.auto_register = auto_register

        self.default_args: dict[str, Any] = convert("default_args", default_args or {}, dict)
        arguments.warn_of_near_misses(self.default_args, TASK_OPTIONS)
        self.params: ParamsDict = convert("params", params, ParamsDict)
        self.params.merge(self.default_args.pop("params", None) or {})
        self.input_model: type | None = convert("input", input, optional(input_model))

        first_date = start_date or self.default_args.get("start_date")
        self.timezone: tzinfo = getattr(first_date, "tzinfo", None) or self.dialect.timezone
        as_date = functools.partial(to_utc, zone=self.dialect.timezone)
        self.start_date: datetime | None = convert("start_date", start_date, as_date)
        self.end_date: datetime | None = convert("end_date", end_date, as_date)
        self.schedule = self.dialect.default_schedule if schedule is NOTSET else schedule
        self.timetable: Timetable = convert("schedule", self.schedule, self._timetable_for)
        self.catchup = self.dialect.default_catchup if catchup is None else catchup
        if schedule is not NOTSET and self.timetable.can_be_scheduled and not first_date:
            self._refuse_if_start_is_needed()
        self.is_paused_upon_creation = is_paused_upon_creation
        self.max_consecutive_failed_dag_runs: int = convert(
            "max_consecutive_failed_dag_runs", max_consecutive_failed_dag_runs or 0, at_least(0)
        )

        limit = optional(at_least(1))
        self.max_active_tasks: int | None = (
            convert("max_active_tasks", max_active_tasks, limit) or self.dialect.max_active_tasks
        )
        self.max_active_runs: int | None = (
            convert("max_active_runs", max_active_runs, limit) or self.dialect.max_active_runs
        )
        self.pools: dict[str, int] = convert("pools", pools or {}, arguments.pool_sizes)
        """Sizes for the pools that it uses, where the engine has none of its own."""
        self.executor: str | None = convert("executor", executor, optional(executor_name))
        self.dagrun_timeout: timedelta | None = convert(
            "dagrun_timeout", dagrun_timeout, optional(arguments.duration)
        )
        self.fail_fast = fail_fast
        self.on_success_callback = convert(
            "on_success_callback", on_success_callback, arguments.callbacks
        )
        self.on_failure_callback = convert(
            "on_failure_callback", on_failure_callback, arguments.callbacks
        )

        self.template_searchpath: Sequence[str] | None = (
            None if template_searchpath is None else arguments.as_list(template_searchpath)
        )
        if template_undefined:
            self.template_undefined = template_undefined
        self.user_defined_macros = user_defined_macros
        self.user_defined_filters = user_defined_filters
        self.jinja_environment_kwargs = jinja_environment_kwargs
        self.render_template_as_native_obj = render_template_as_native_obj

        self.ids = Namespace()
        self.task_dict: dict[str, Task] = {}
        self.task_group_dict: dict[str, TaskGroup] = {}
        self.task_group = TaskGroup(None, dag=self)
        self.edge_labels: dict[tuple[str, str], str] = {}
        self.back_edges: dict[tuple[str, str], Location] = {}
        """Where each edge to an earlier task was drawn. Every cycle has such an edge."""
        self.formatted: set[str] = set()
        """The templates that f-strings have made of its outputs and params."""
        self._positions: dict[str, int] = {}

    def _timetable_for(self, schedule: Any) -> Timetable:
        return create_timetable(schedule, self.timezone, self.dialect)

    def _refuse_if_start_is_needed(self) -> None:
        if self.dialect.schedules_need_start_date or self.catchup:
            why = (
                "is an Airflow 2 DAG with a schedule"
                if self.dialect.schedules_need_start_date
                else "has catchup=True"
            )
            raise DefinitionError(f"`{self.dag_id}` {why}, so it needs a start_date.")

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        self.invalidate_plan()

    def __enter__(self) -> Self:
        scope.enter(self.task_group)
        return self

    def __exit__(self, *error: object) -> None:
        scope.leave()
        if self.auto_register and (built := scope.built_dags.get()) is not None:
            built.append(self)

    def add_task(self, task: Task) -> None:
        if task._dag is self:
            if task.task_id in self.task_dict:
                return
            raise DefinitionError(
                f"The task `{task.task_id}` was renamed after it joined the DAG. Build a new one."
            )
        if task._dag is not None:
            raise DefinitionError(
                f"The task `{task.task_id}` belongs to the DAG `{task.dag_id}`, so it cannot be "
                f"used in `{self.dag_id}`."
            )
        group = task.task_group or scope.current_group(self) or self.task_group
        task_id = check_id("task id", group.child_id(task.task_id))
        self.ids.claim(task_id)
        self._positions[task_id] = len(self._positions)
        self.task_dict[task_id] = group.children[task_id] = task
        state = vars(task)
        state.update(task_id=task_id, task_group=group, _dag=self)
        task.take_on(self.dialect)
        for place, limit in enumerate(task._bounds.limit):
            ids, suffix = (task.task_id, task._bounds.renamed_from), f"/{place}" if place else ""
            limit.take_default_names(
                [f"{self.dag_id}/{id}{suffix}" for id in ids if id], self.fileloc
            )
        if self.start_date:
            state["start_date"] = max(task.start_date or self.start_date, self.start_date)
        if self.end_date:
            state["end_date"] = min(task.end_date or self.end_date, self.end_date)
        self.invalidate_plan()

    def add_tasks(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self.add_task(task)

    def add_edge(self, upstream: Task, downstream: Task, label: str | None = None) -> None:
        self.add_task(upstream)
        self.add_task(downstream)
        edge = above, below = upstream.task_id, downstream.task_id
        upstream.downstream_task_ids.add(below)
        downstream.upstream_task_ids.add(above)
        if label is not None:
            self.edge_labels[edge] = label
        if self._positions[below] <= self._positions[above]:
            self.back_edges[edge] = caller()
        self.invalidate_plan()

    def set_dependency(self, upstream_task_id: str, downstream_task_id: str) -> None:
        self.add_edge(self.get_task(upstream_task_id), self.get_task(downstream_task_id))

    def get_edge_info(self, upstream_task_id: str, downstream_task_id: str) -> dict[str, str]:
        label = self.edge_labels.get((upstream_task_id, downstream_task_id))
        return {} if label is None else {"label": label}

    def add_result(self, output: XComArg) -> XComArg:
        """Make a task's result that of the run: `run.result()`."""
        for task in output.producers():
            task.returns_dag_result = True
        return output

    def param(self, name: str, default: Any = NOTSET) -> Any:
        """A stand-in for a param's value, to pass to tasks."""
        if default is not NOTSET:
            self.params[name] = default
        return DagParam(name, self.formatted)

    @property
    def input(self) -> Any:
        """A stand-in for a run's input, to pass to tasks. Its attributes stand for its fields."""
        if self.input_model is None:
            raise _NoInput(f"The DAG `{self.dag_id}` has no input. Give it `input=Model`.")
        return RunInput(self.input_model)

    @property
    def tasks(self) -> list[Task]:
        return list(self.task_dict.values())

    @property
    def task_ids(self) -> list[str]:
        return list(self.task_dict)

    @property
    def roots(self) -> list[Task]:
        """The tasks that have no upstream."""
        return [task for task in self.task_dict.values() if not task.upstream_task_ids]

    @property
    def leaves(self) -> list[Task]:
        """The tasks that have no downstream."""
        return [task for task in self.task_dict.values() if not task.downstream_task_ids]

    @property
    def owner(self) -> str:
        return ", ".join(sorted({task.owner for task in self.task_dict.values()}))

    @property
    def folder(self) -> str:
        return os.path.dirname(self.fileloc)

    def has_task(self, task_id: str) -> bool:
        return task_id in self.task_dict

    def has_task_group(self, task_group_id: str) -> bool:
        return task_group_id in self.task_group_dict

    def get_task(self, task_id: str) -> Task:
        """Raises `TaskNotFound` if it has none with that id."""
        if task_id not in self.task_dict:
            hint = did_you_mean(task_id, self.task_dict)
            raise TaskNotFound(f"The DAG `{self.dag_id}` has no task `{task_id}`.{hint}")
        return self.task_dict[task_id]

    def reachable(self, task_ids: Iterable[str], *, upstream: bool = False) -> set[str]:
        """The ids of the tasks that are one edge or more below these, or above them."""
        found: set[str] = set()
        pending = list(task_ids)
        while pending:
            fresh = self.task_dict[pending.pop()].get_direct_relative_ids(upstream) - found
            found |= fresh
            pending += fresh
        return found

    def topological_sort(self) -> list[Task]:
        """Its tasks, each after its upstreams."""
        return [node.task for node in self.plan.nodes]

    @functools.cached_property
    def plan(self) -> Plan:
        """The graph, compiled on first use and shared by all runs until the DAG changes."""
        return compile_plan(self)

    def invalidate_plan(self) -> None:
        vars(self).pop("plan", None)

    @property
    def has_schedule(self) -> bool:
        return self.timetable.can_be_scheduled or self.timetable.asset_condition is not None

    @property
    def calendar(self) -> Calendar:
        from asyncflow.graph.calendar import Calendar

        derived = self.plan.derived
        calendar: Calendar = derived.get(Calendar) or derived.setdefault(Calendar, Calendar(self))
        return calendar

    def next_dagrun_info(self, last: DataInterval | None = None) -> DagRunInfo | None:
        """The scheduled run that follows the one with this data interval, or else the first."""
        return self.calendar.after(last)

    @functools.cached_property
    def template_undefined(self) -> type:
        """The default, which is looked up late as Jinja is slow to import."""
        from jinja2 import StrictUndefined

        return StrictUndefined

    @functools.cached_property
    def templates(self) -> Templates:
        from asyncflow.graph.jinja import Templates

        return Templates(self)

    @functools.cached_property
    def makes_own_jinja(self) -> bool:
        return is_overridden(self, "get_template_env")

    def get_template_env(self, *, force_sandboxed: bool = False) -> Any:
        return self.templates.environment(
            self.render_template_as_native_obj and not force_sandboxed
        )

    def call(
        self,
        *,
        input: Input | Mapping[str, Any] | None = None,
        conf: Mapping[str, Any] | None = None,
    ) -> Coroutine[Any, Any, Run]:
        """In an `async def` task: run it as a child of that task's run, and give the ended run.

        A later try of the caller gets the same run, and retries it if it had failed.
        """
        from asyncflow.engine.api.children import call_dag

        return call_dag(self, input, conf)

    def keyed(self, key: Any) -> KeyedDag:
        """Identify a `call` by this key, for when its input or conf may differ from try to try."""
        from asyncflow.engine.api.children import KeyedDag

        return KeyedDag(self, key)

    def test(
        self,
        logical_date: datetime | None = None,
        run_conf: Mapping[str, Any] | None = None,
        *,
        input: Input | Mapping[str, Any] | None = None,
    ) -> Run:
        """Run once in memory, printing the tasks' logs and not waiting between retries."""
        from asyncflow.engine.api.blocking import test

        return test(self, logical_date, run_conf, input)

    @overload
    @classmethod
    def decorator(cls, dag_id: Callable[P, Any], **options: Any) -> Callable[P, DAG]: ...

    @overload
    @classmethod
    def decorator(
        cls, dag_id: str | None = None, *, input: type[Model], **options: Any
    ) -> Callable[[Callable[..., Any]], Callable[..., DAG[Model]]]: ...

    @overload
    @classmethod
    def decorator(
        cls, dag_id: str | None = None, **options: Any
    ) -> Callable[[Callable[P, Any]], Callable[P, DAG]]: ...

    @classmethod
    def decorator(cls, dag_id: Any = None, **options: Any) -> Any:
        """Make a function that builds tasks into one that returns a DAG.

        The function's arguments become the DAG's params, but for `input` if the DAG has one.
        The options are those of `DAG`.
        """
        if callable(dag_id):
            named: Callable[..., Any] = cls.decorator(None, **options)
            return named(dag_id)

        def decorate(function: Callable[..., Any]) -> Callable[..., DAG]:
            @functools.wraps(function)
            def build(*args: Any, **kwargs: Any) -> DAG:
                signature = signatures.signature(function)
                takes_input = bool(options.get("input")) and "input" in signature.parameters
                bound = signature.bind(*args, **kwargs | ({"input": None} if takes_input else {}))
                bound.apply_defaults()
                with cls(dag_id or function.__name__, **options) as built:
                    built.doc_md = built.doc_md or function.__doc__
                    stand_ins = {
                        name: built.input
                        if takes_input and name == "input"
                        else built.param(name, v)
                        for name, v in bound.arguments.items()
                    }
                    output = function(**stand_ins)
                    if type(output) is XComArg and output.key == RETURN_KEY:
                        built.add_result(output)
                return built

            return build

        return decorate

    def __repr__(self) -> str:
        return f"<DAG: {self.dag_id}>"

    def _repr_html_(self) -> str:
        from asyncflow.graph.svg import to_html

        return to_html(self, self.dag_id)


dag = DAG.decorator


def by_version(dags: Iterable[DAG]) -> dict[tuple[str, str | None], DAG]:
    found: dict[tuple[str, str | None], DAG] = {}
    for dag in dags:
        if found.setdefault((dag.dag_id, dag.version), dag) is not dag:
            raise DefinitionError(
                f"The DAG `{dag.dag_id}` is given twice. Give each its own `version`.", dag.location
            )
    return found


def with_subdags(dags: Iterable[DAG]) -> list[DAG]:
    found = list(dags)
    for each in found:
        found += [child for task in each.tasks if (child := getattr(task, "subdag", None))]
    return found


def top_of(dag: DAG) -> DAG:
    """The DAG itself, or for a SubDAG the outermost one around it."""
    while dag.parent_dag:
        dag = dag.parent_dag
    return dag

"""The arguments that every task takes, with their defaults and checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from asyncflow.core.dates import to_utc
from asyncflow.core.rules import TriggerRule
from asyncflow.core.wording import did_you_mean, listing
from asyncflow.graph import arguments
from asyncflow.graph.arguments import at_least, optional
from asyncflow.graph.cache import Cache
from asyncflow.graph.ids import check_id
from asyncflow.graph.limit import Limit
from asyncflow.graph.weights import WeightRule

if TYPE_CHECKING:
    from asyncflow.graph.retry_policy import RetryPolicy

EXECUTORS = ("local", "isolated", "process", "dask")
Callbacks: TypeAlias = Callable[..., Any] | Sequence[Callable[..., Any]] | None


def _refuse_change(*args: Any, **kwargs: Any) -> NoReturn:
    raise TypeError("The task's DAG is already compiled, so assign a new value instead.")


class _NoItems(list[Any]):
    """Tasks share it, so it stays empty. A copy is a plain list."""

    append = extend = insert = __setitem__ = _refuse_change
    __iadd__: Any = list.__add__

    def __reduce__(self) -> Any:
        return list, ()


class _NoKeys(dict[Any, Any]):
    update = setdefault = __setitem__ = _refuse_change
    __ior__: Any = dict.__or__

    def __reduce__(self) -> Any:
        return dict, ()


class _EmptyUntilUsed:
    """A default empty list or dict. A task gets its own only when the author reads it."""

    def __init__(self, kind: type, default: Any) -> None:
        self._kind, self._default = kind, default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, task: Any, owner: type | None = None) -> Any:
        # After planning only the engine reads it, and a new one would be copied for each try.
        if task is None or (task._is_definition and task._dag and "plan" in vars(task._dag)):
            return self._default
        return vars(task).setdefault(self._name, self._kind())


class TaskOptions:
    """The defaults are class attributes, so a task holds, and a copy costs, only what was given."""

    trigger_rule: TriggerRule = TriggerRule.ALL_SUCCESS
    retries: int = 0
    retry_delay: timedelta
    """Its default comes from the DAG's dialect."""
    retry_exponential_backoff: float = 0
    max_retry_delay: timedelta | None = None
    retry_policy: RetryPolicy | None = None
    on_interrupt: str | None = None
    """With "rerun", a try that a crash cut off is followed by another, which spends no retry."""
    execution_timeout: timedelta | None = None
    do_xcom_push: bool = True
    multiple_outputs: bool = False
    render_template_as_native_obj: bool | None = None

    on_execute_callback: Callbacks = None
    on_success_callback: Callbacks = None
    on_failure_callback: Callbacks = None
    on_retry_callback: Callbacks = None
    on_skipped_callback: Callbacks = None

    is_setup: bool = False
    is_teardown: bool = False
    on_failure_fail_dagrun: bool = False
    returns_dag_result: bool = False

    email: str | Sequence[str] | None = None
    email_on_failure: bool = True
    email_on_retry: bool = True

    pool: str = "default_pool"
    pool_slots: int = 1
    priority_weight: int = 1
    weight_rule: WeightRule = WeightRule.DOWNSTREAM
    max_active_tis_per_dag: int | None = None
    max_active_tis_per_dagrun: int | None = None
    map_index_template: str | None = None

    start_date: datetime | None = None
    end_date: datetime | None = None
    depends_on_past: bool = False
    wait_for_downstream: bool = False
    ignore_first_depends_on_past: bool = True
    wait_for_past_depends_before_skipping: bool = False

    inlets: Any = _EmptyUntilUsed(list, _NoItems())
    outlets: Any = _EmptyUntilUsed(list, _NoItems())

    executor: str | None = None
    queue: str = "default"
    executor_config: Any = _EmptyUntilUsed(dict, _NoKeys())
    run_as_user: str | None = None

    # These describe a task, and change nothing in how it runs.
    owner: str = "airflow"
    task_display_name: str | None = None
    doc: str | None = None
    doc_md: str | None = None
    doc_json: str | None = None
    doc_yaml: str | None = None
    doc_rst: str | None = None
    resources: Mapping[str, Any] | None = None
    sla: timedelta | None = None
    logger_name: str | None = None
    allow_nested_operators: bool = True


class Bounds(NamedTuple):
    """The arguments that Airflow lacks. They are kept apart, as its operators use these names."""

    limit: tuple[Limit, ...] = ()
    total_timeout: float | None = None
    max_failures: int | float | None = None
    window: int | None = None
    cache: Cache | None = None
    renamed_from: str | None = None


def _limits(given: Any) -> tuple[Limit, ...]:
    if not all(isinstance(each, Limit) for each in arguments.as_list(given)):
        raise TypeError("give a Limit, or a list of them.")
    return tuple(dict.fromkeys(arguments.as_list(given)))


def _cache(cache: Any) -> Cache:
    if not isinstance(cache, Cache):
        raise TypeError("give a Cache, as in Cache(key=lambda url: url, ttl=3600).")
    return cache


def _count_or_share(allowed: Any) -> int | float:
    if (type(allowed) is int and allowed >= 0) or (type(allowed) is float and 0 <= allowed <= 1):
        return allowed
    raise ValueError("give a count such as 10, or a share such as 0.05.")


def _retry_policy(policy: Any) -> Any:
    if not callable(getattr(policy, "evaluate", None)):
        raise TypeError("give a RetryPolicy.")
    return policy


def _on_interrupt(choice: str) -> str:
    if choice not in ("fail", "rerun"):
        raise ValueError('give "fail" or "rerun".')
    return choice


def executor_name(name: str) -> str:
    if name not in EXECUTORS:
        raise ValueError(f"give {listing(EXECUTORS, 4)}.".replace(" and ", " or "))
    return name


def _executor(name: str) -> str:
    """Airflow's own executors are not here, and its files may give them any alias."""
    if name not in EXECUTORS and not name.endswith(("LocalExecutor", "SequentialExecutor")):
        arguments.warn(
            f"There is no executor {name!r}, so the task runs where its DAG's others do."
            f"{did_you_mean(name, EXECUTORS)}"
        )
    return name


def _weight_rule(rule: Any) -> WeightRule:
    """A plugin's strategy counts as "absolute". It would only order tasks that wait for a slot."""
    return WeightRule(rule) if isinstance(rule, str) and "." not in rule else WeightRule.ABSOLUTE


_CONVERTERS: dict[str, arguments.Converter] = {
    "trigger_rule": arguments.trigger_rule,
    "retries": lambda count: at_least(0)(count) if count else 0,
    "retry_delay": arguments.duration,
    "retry_exponential_backoff": lambda factor: (
        factor if isinstance(factor, bool) else float(factor or 0)
    ),
    "max_retry_delay": optional(arguments.duration),
    "execution_timeout": optional(arguments.duration),
    "pool": lambda name: name or TaskOptions.pool,
    "pool_slots": at_least(1),
    "priority_weight": int,
    "max_active_tis_per_dag": optional(at_least(1)),
    "max_active_tis_per_dagrun": optional(at_least(1)),
    "start_date": to_utc,
    "end_date": to_utc,
    "inlets": arguments.as_list,
    "outlets": arguments.as_list,
    "executor": optional(_executor),
    "retry_policy": optional(_retry_policy),
    "on_interrupt": optional(_on_interrupt),
    "weight_rule": _weight_rule,
    "limit": _limits,
    "renamed_from": optional(partial(check_id, "task id")),
    "window": optional(at_least(1)),
    "cache": optional(_cache),
    "total_timeout": optional(arguments.positive_seconds),
    "max_failures": optional(_count_or_share),
    **{name: arguments.callbacks for name in TaskOptions.__annotations__ if "_callback" in name},
}


def converted(name: str, value: Any) -> Any:
    return arguments.convert(name, value, _CONVERTERS[name]) if name in _CONVERTERS else value

"""A mapped task as Airflow's users see it: its classes, and its `partial_kwargs`."""

from collections.abc import Mapping, MutableMapping
from functools import partial
from typing import Any, Self

from asyncflow.compat.standins.absent import AbsentMember
from asyncflow.graph.expansion import MappedArgument
from asyncflow.graph.options import TaskOptions
from asyncflow.graph.params import NOTSET
from asyncflow.graph.task import Task
from asyncflow.operators import mapped

_OPTIONS = frozenset(TaskOptions.__annotations__)
_HOOKS = "pre_execute", "post_execute"
_OF_OPERATORS = """allow_nested_operators depends_on_past execution_timeout executor_config
    ignore_first_depends_on_past inlets map_index_template max_retry_delay on_execute_callback
    on_failure_callback on_retry_callback on_skipped_callback on_success_callback outlets owner
    pool_slots priority_weight queue retries retry_delay retry_exponential_backoff trigger_rule
    wait_for_downstream wait_for_past_depends_before_skipping weight_rule"""
_OF_FUNCTIONS = "executor_config is_setup is_teardown on_failure_fail_dagrun"
_FILLED = {
    ("airflow 2", True): f"""{_OF_OPERATORS} doc doc_json doc_md doc_rst doc_yaml email executor
        logger_name max_active_tis_per_dag max_active_tis_per_dagrun pool resources run_as_user sla
        task_display_name""",
    ("airflow 2", False): f"{_OF_FUNCTIONS} max_retry_delay pool resources retries retry_delay",
    ("airflow 3", True): f"{_OF_OPERATORS} email_on_failure email_on_retry retry_policy",
    ("airflow 3", False): _OF_FUNCTIONS,
}
"""The options that `partial_kwargs` always has, for an operator and for a `@task`."""


class _AnyMappedTask(type):
    """Here a mapped task may be of any class."""

    def __instancecheck__(cls, task: object) -> bool:
        is_meant = cls is MappedOperator or not isinstance(task, mapped.MappedOperator)
        return isinstance(task, Task) and task.is_mapped and is_meant


class MappedOperator(mapped.MappedOperator, metaclass=_AnyMappedTask):
    pass


class DecoratedMappedOperator(MappedOperator):
    pass


class _WriteThrough(dict[str, Any]):
    """A dict that passes each change on. A copy of it is a plain one."""

    def __init__(self, contents: Mapping[str, Any], write: partial[None]) -> None:
        super().__init__(contents)
        self.write = write

    def __setitem__(self, name: str, value: Any) -> None:
        self.write(name, value)
        super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self.write(name, NOTSET)

    def __ior__(self, other: Any) -> Self:  # type: ignore[override,misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self.write(name, NOTSET)
        return super().pop(name, *default)

    # Unlike those of `dict`, these go through the methods above.
    update: Any = MutableMapping.update
    setdefault: Any = MutableMapping.setdefault
    popitem: Any = MutableMapping.popitem
    clear: Any = MutableMapping.clear


class PartialKwargs:
    """A view of a mapped task's options and fixed arguments, by which a policy changes them."""

    def __get__(self, task: Any, owner: type | None = None) -> Any:
        if task is None:
            return self
        if not task.is_mapped:
            raise AbsentMember(f"`{task.task_id}` is not mapped.")
        view = _view_of(task)
        dict.clear(view)
        dict.update(view, _arguments_of(task) | _options_of(task))
        return view

    def __set__(self, task: Any, new: Mapping[str, Any]) -> None:
        """Only what differs from the view as it was last read, since `new` is made from that."""
        old = _view_of(task) or self.__get__(task)
        for name in old.keys() - new.keys():
            del old[name]
        old.update({k: v for k, v in new.items() if v is not old.get(k, NOTSET)})


def _view_of(task: Any) -> _WriteThrough:
    view = vars(task).get("_partial_kwargs")
    if type(view) is not _WriteThrough or view.write.args[0] is not task:  # It may be a copy.
        view = vars(task)["_partial_kwargs"] = _WriteThrough({}, partial(_write, task))
    return view


def _options_of(task: Any) -> dict[str, Any]:
    """Those that it was given, and those whose default Airflow fills in."""
    dialect, is_classic = task.dag_dialect, isinstance(task, mapped.MappedOperator)
    given = {
        name
        for name in _OPTIONS & vars(task).keys()
        if vars(task)[name] not in (None, [], {}, dialect.task_defaults.get(name))
    }
    filled = _FILLED["airflow 2" if dialect.name == "airflow 2" else "airflow 3", is_classic]
    return {name: getattr(task, name) for name in sorted({*given, *filled.split()})}


def _arguments_of(task: Any) -> dict[str, Any]:
    if not isinstance(task, mapped.MappedOperator):
        keywords = _WriteThrough(_keywords_of(task), partial(_write_keyword, task))
        hooks = {name: hook for name in _HOOKS if (hook := getattr(task, f"_{name}_hook"))}
        return {"op_args": [], "op_kwargs": keywords, **hooks}
    names = task.operator_class.argument_names() - _OPTIONS - {"task_id"}
    return {k: v for k, v in (task._instance_defaults | task._fixed).items() if k in names}


def _write(task: Any, name: str, value: Any) -> None:
    if name in _HOOKS:
        setattr(task, f"_{name}_hook", None if value is NOTSET else value)
    if name in _OPTIONS:
        if value is NOTSET:
            value = task.dag_dialect.task_defaults.get(name, getattr(TaskOptions, name, None))
        setattr(task, name, value)
    elif isinstance(task, mapped.MappedOperator):
        task._instance_defaults = _changed(task._instance_defaults, name, NOTSET)
        task._fixed = _changed(task._fixed, name, value)
    elif name == "op_kwargs":
        _set_keywords(task, {} if value is NOTSET else dict(value))
    elif value is not NOTSET and name not in ("op_args", *_HOOKS):
        setattr(task, name, value)


def _changed(given: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    return {k: v for k, v in {**given, name: value}.items() if v is not NOTSET}


def _keywords_of(task: Any) -> dict[str, Any]:
    """Those that all the instances of a mapped `@task` get."""
    fixed = task.op_kwargs if isinstance(task.op_kwargs, dict) else task.op_kwargs._default
    return {k: v for k, v in fixed.items() if not isinstance(v, MappedArgument)}


def _write_keyword(task: Any, name: str, value: Any) -> None:
    _set_keywords(task, _changed(_keywords_of(task), name, value))


def _set_keywords(task: Any, fixed: dict[str, Any]) -> None:
    if isinstance(given := task.op_kwargs, dict):
        task.op_kwargs = fixed | {k: v for k, v in given.items() if isinstance(v, MappedArgument)}
    else:
        task.op_kwargs = task._expansion.all_arguments(fixed)

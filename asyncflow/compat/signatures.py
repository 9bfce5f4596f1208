"""Signatures that name every argument, as Airflow's do, where ours take most as `**kwargs`.

gusty, cosmos and the like read them, and silently drop each argument that they do not find.
"""

from functools import cache, wraps
from inspect import Parameter, signature
from typing import Any

from asyncflow.graph.dag import DAG
from asyncflow.graph.options import TaskOptions
from asyncflow.graph.source import is_built_in
from asyncflow.graph.task import Task

_OF_DAGS = """access_control allowed_run_types auto_register catchup concurrency dag_display_name
    dagrun_timeout deadline default_args default_view disable_bundle_versioning doc_md end_date
    fail_fast fail_stop full_filepath is_paused_upon_creation jinja_environment_kwargs
    max_active_runs max_active_tasks max_consecutive_failed_dag_runs on_failure_callback
    on_success_callback orientation owner_links params render_template_as_native_obj
    rerun_with_latest_version schedule schedule_interval sla_miss_callback start_date tags
    task_group template_searchpath template_undefined timetable user_defined_filters
    user_defined_macros"""
_OF_TASKS = """allow_nested_operators dag default_args depends_on_past do_xcom_push doc doc_json
    doc_md doc_rst doc_yaml email email_on_failure email_on_retry end_date execution_timeout
    executor executor_config ignore_first_depends_on_past inlets logger_name map_index_template
    max_active_tis_per_dag max_active_tis_per_dagrun max_retry_delay multiple_outputs
    on_execute_callback on_failure_callback on_retry_callback on_skipped_callback
    on_success_callback outlets owner params pool pool_slots post_execute pre_execute
    priority_weight queue render_template_as_native_obj resources retries retry_delay
    retry_exponential_backoff retry_policy run_as_user sla start_date task_concurrency
    task_display_name task_group trigger_rule wait_for_downstream
    wait_for_past_depends_before_skipping weight_rule"""
"""These are Airflow's arguments, even those that we lack, so that we get to refuse them."""


def spell_out(value: object) -> None:
    """Only our own DAG and operator classes are changed, and only in how they look."""
    for cls in value.__mro__ if isinstance(value, type) else ():
        _spell_out(cls)


@cache
def _spell_out(cls: Any) -> None:
    if not (issubclass(cls, DAG | Task) and is_built_in(cls)):
        return
    # Those of `DAG` and `Task` stay as they are, since what their subclasses take is read there.
    if cls in (DAG, Task):
        return
    if "__init__" not in vars(cls):
        if len([base for base in cls.__bases__ if issubclass(base, Task)]) < 2:
            return
        cls.__init__ = _passing_on(cls)  # Neither base's names the arguments of the other.
    init = cls.__init__
    names = (_OF_DAGS if issubclass(cls, DAG) else _OF_TASKS).split()
    for base in cls.__mro__:
        names += getattr(vars(base).get("__init__"), "argument_names", ())
    own = signature(init)
    defaults = vars(TaskOptions) if issubclass(cls, Task) else {}
    added = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults.get(name))
        for name in dict.fromkeys(names)
        if name not in own.parameters
    ]
    parameters = sorted([*own.parameters.values(), *added], key=lambda each: each.kind)
    init.__signature__ = own.replace(parameters=parameters)


def _passing_on(cls: Any) -> Any:
    @wraps(cls.__init__)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super(cls, self).__init__(*args, **kwargs)

    return __init__

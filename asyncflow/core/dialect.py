"""The points on which Airflow's versions, and our own defaults, give different results."""

from collections.abc import Callable, Mapping
from datetime import UTC, timedelta, tzinfo
from typing import Any, Protocol

from msgspec import Struct, field


class XComBackend(Protocol):
    """A project's own way to keep XComs. Both methods may block."""

    def serialized(self, value: Any, **place: Any) -> Any: ...

    def deserialized(self, stored: Any, **place: Any) -> Any: ...


class Dialect(Struct, frozen=True):
    """How a DAG behaves. The defaults are those of a DAG imported from `asyncflow`."""

    name: str = "asyncflow"

    default_schedule: timedelta | None = None
    default_catchup: bool = False
    timezone: tzinfo = UTC
    """The zone of a date that has none."""
    task_defaults: Mapping[str, Any] = field(
        default_factory=lambda: {"retry_delay": timedelta(seconds=1)}
    )
    """They override the defaults in `TaskOptions`."""
    longest_backoff: timedelta = timedelta(days=1)
    sensor_timeout: timedelta = timedelta(days=7)
    poll_interval: float | None = None
    """What an `ExternalTaskSensor` shows as its default, if not its `poke_interval`."""
    max_active_tasks: int | None = None
    max_active_runs: int | None = None
    active_tasks_span_runs: bool = False
    """`max_active_tasks` counts the tasks of all the DAG's runs, not those of each run."""
    cron_has_intervals: bool = False
    """A run of a cron schedule covers the period before it, not an instant."""
    deltas_have_intervals: bool = False
    schedules_need_start_date: bool = False
    """A schedule needs a `start_date` even without `catchup`."""
    runs_go_by_logical_date: bool = False
    """Every run has a logical date and is named after it. Otherwise after when it is due."""
    backoff_is_flag: bool = False
    """`retry_exponential_backoff` turns doubling on, and is not itself the multiplier."""

    bounds_are_inherited: bool = True
    """`total_timeout` and `max_failures` in `default_args` mean our task arguments."""
    generators_are_streams: bool = True
    empty_groups_pass_edges: bool = True
    """`a >> group >> b` links `a` to `b` if the group has no tasks."""
    unprefixed_group_ids_are_free: bool = False
    """The id of a group that gives its tasks no prefix may be any text."""
    lenient_values: Mapping[str, Callable[[Any], Any]] = {}
    """For each task argument, a function that fixes up its value before that is checked."""
    former_arguments: Mapping[str, str] = {}
    """The present names of operators' arguments, by their old ones."""
    other_fields: Mapping[str, Mapping[str, str | None]] = {}
    """By built-in operator, the template fields that have another name, or that Airflow lacks."""
    unreached_states: frozenset[str] = frozenset()
    """Task states that a sensor may name, though no task is ever in them."""

    param_formats: Mapping[str, Callable[[object], bool]] = {}
    items_make_edges: bool = False
    """A task that takes a mapped group's argument is directly below what that is mapped over."""
    groups_take_positional_id: bool = True
    """`@task_group("name")` names the group. Otherwise only `group_id=` does."""

    store_value: Callable[[Any], Any] | None = None
    """Turns what a task pushes into what others will pull, or refuses it. `None` copies it."""
    xcom_backend: XComBackend | None = None
    task_arguments_are_templates: bool = False
    callable_fields_are_called: bool = False
    """A function in a template field is called with `context` and `jinja_env` for its value."""
    pulled_keywords_are_templates: bool = False
    """What a task's `expand_kwargs` takes from an XCom is rendered."""
    keywords_join_context: bool = False
    """A function's `op_kwargs` are added to the context, where callbacks and templates see them."""
    context_names_are_reserved: bool = False
    """Passing a positional argument whose parameter is named like a context key is an error."""
    task_params_follow_conf: bool = True
    """In a try, `self.params` is `context["params"]`, not just the declared defaults."""
    pull_searches_all_tasks: bool = False
    """`xcom_pull` with no `task_ids` reads any task's latest value, not the caller's own."""
    pull_drops_gaps: bool = False
    """`xcom_pull` from several tasks leaves out those that pushed nothing."""
    mapped_list: type[list[Any]] = list
    """The class of a mapped task's output."""
    pulled_list: type[list[Any]] = list
    """The class of what `xcom_pull` gives from several instances."""
    empty_map_gives_none: bool = False
    """The output of a mapped task that pushed nothing is `None`, not an empty list."""
    extra_context: Mapping[str, Callable[[Any], Any]] = {}
    """Further context keys, each a function of the context."""
    date_variable: str = "AIRFLOW_CTX_LOGICAL_DATE"

    scripts_run_as_files: bool = False
    """A Bash template that was read from a file is given to Bash as a file too."""
    sensors_execute_once: bool = False
    """In the mode "poke", a sensor's own `execute` is not called again for each poke."""
    tries_may_drop_retries: bool = False
    """A try that sets its operator's `retries` to 0 is the last."""
    previous_run_is_scheduled: bool = False
    """With `catchup`, `ti.get_previous_dagrun()` passes over manual runs."""
    skipping_ends_try: bool = True
    """A task ends at the moment that it skips others, and so returns nothing."""
    trigger_pushes_date: bool = False
    """`TriggerDagRunOperator` leaves the new run's logical date as an XCom, beside its id."""
    expects_psycopg2: bool = False
    """Its PostgreSQL hooks use that driver, and not psycopg 3."""
    exit_zero_succeeds: bool = False
    mail_operator_uses_backend: bool = False
    smtp_sender_comes_first: bool = False
    """`[smtp] smtp_mail_from`, where it is set, overrides any other default sender."""
    unset_dates_are_sentinels: bool = False
    """`TriggerDagRunOperator.logical_date` is `NOTSET` by default, and not `None`."""
    mapped_operators_imply_past: bool = True
    """`wait_for_downstream` sets `depends_on_past` for them, as it does for other tasks."""
    callbacks_handle_errors: bool = False
    """They are called as if in an `except` block, so `traceback.format_exc()` works there."""
    callbacks_are_lists: bool = False
    post_execute_follows_push: bool = False
    """The result is pushed first, and an overridden `post_execute` is given it."""

    @property
    def is_airflow(self) -> bool:
        return self.name != ASYNCFLOW.name


ASYNCFLOW = Dialect()

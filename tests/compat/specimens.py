"""DAGs, groups and tasks of every kind, whose attributes `members.py` records."""

from datetime import datetime, time, timedelta
from importlib import import_module

START = datetime(2024, 1, 1)


def documented(x=None):
    """Says what it does."""


def bare(x=None):
    pass


def returns_dict() -> dict:
    return {}


_CALLS = {"python_callable": bare}
_OPERATORS = {
    "operators.bash.BashOperator": {"bash_command": "true"},
    "operators.datetime.BranchDateTimeOperator": {
        "follow_task_ids_if_true": "a",
        "follow_task_ids_if_false": "b",
        "target_lower": time(1),
        "target_upper": time(2),
    },
    "operators.empty.EmptyOperator": {},
    "operators.latest_only.LatestOnlyOperator": {},
    "operators.python.BranchExternalPythonOperator": _CALLS | {"python": "/bin/python"},
    "operators.python.BranchPythonOperator": _CALLS,
    "operators.python.BranchPythonVirtualenvOperator": _CALLS,
    "operators.python.ExternalPythonOperator": _CALLS | {"python": "/bin/python"},
    "operators.python.PythonOperator": _CALLS,
    "operators.python.PythonVirtualenvOperator": _CALLS | {"requirements": ["b", "a"]},
    "operators.python.ShortCircuitOperator": _CALLS,
    "operators.smooth.SmoothOperator": {},
    "operators.trigger_dagrun.TriggerDagRunOperator": {"trigger_dag_id": "other"},
    "operators.weekday.BranchDayOfWeekOperator": {
        "follow_task_ids_if_true": "a",
        "follow_task_ids_if_false": "b",
        "week_day": "Monday",
    },
    "sensors.bash.BashSensor": {"bash_command": "true"},
    "sensors.date_time.DateTimeSensor": {"target_time": "2024-01-01"},
    "sensors.date_time.DateTimeSensorAsync": {"target_time": "2024-01-01"},
    "sensors.external_task.ExternalTaskMarker": {"external_dag_id": "o", "external_task_id": "t"},
    "sensors.external_task.ExternalTaskSensor": {"external_dag_id": "o", "external_task_id": "t"},
    "sensors.filesystem.FileSensor": {"filepath": "f"},
    "sensors.python.PythonSensor": _CALLS,
    "sensors.time_delta.TimeDeltaSensor": {"delta": timedelta(1)},
    "sensors.time_delta.TimeDeltaSensorAsync": {"delta": timedelta(1)},
    "sensors.weekday.DayOfWeekSensor": {"week_day": "Monday"},
}
_QUESTION = {"subject": "s", "options": ["a", "b"]}
_OF_ONE_VERSION = {
    2: {
        "operators.email.EmailOperator": {"to": "a@b.c", "subject": "s", "html_content": "h"},
        "sensors.time_sensor.TimeSensor": {"target_time": time(1)},
    },
    3: {
        "operators.hitl.ApprovalOperator": {"subject": "s"},
        "operators.hitl.HITLBranchOperator": _QUESTION,
        "operators.hitl.HITLEntryOperator": {"subject": "s"},
        "operators.hitl.HITLOperator": _QUESTION,
        "sensors.time.TimeSensor": {"target_time": time(1)},
        "sensors.time_delta.WaitSensor": {"time_to_wait": 5},
    },
}
_OPTIONS = {
    "owner": "me",
    "retries": 2,
    "retry_delay": 30,
    "retry_exponential_backoff": True,
    "max_retry_delay": 60,
    "execution_timeout": timedelta(1),
    "email": "a@b.c",
    "pool": "p",
    "queue": "q",
    "priority_weight": 3,
    "weight_rule": "upstream",
    "trigger_rule": "all_done",
    "wait_for_downstream": True,
    "on_failure_callback": bare,
    "on_retry_callback": [bare],
    "params": {"p": 1},
    "executor_config": {"k": 1},
    "doc_md": "d",
    "task_display_name": "Shown",
    "end_date": datetime(2025, 1, 1),
}
_DECORATORS = "dag", "task", "task_group", "setup", "teardown"


def _names(version):
    if version == 3:
        return import_module("airflow.sdk"), import_module("airflow.sdk").Asset
    from types import SimpleNamespace

    from airflow import DAG, Dataset, decorators
    from airflow.models import BaseOperator
    from airflow.utils.task_group import TaskGroup

    classes = {"DAG": DAG, "BaseOperator": BaseOperator, "TaskGroup": TaskGroup}
    return SimpleNamespace(
        **{name: getattr(decorators, name) for name in _DECORATORS}, **classes
    ), Dataset


def dags(version):
    sdk, Asset = _names(version)
    schedules = {
        "none": None,
        "once": "@once",
        "preset": "@daily",
        "cron": "5 4 * * 1",
        "hours": timedelta(hours=5),
        "days": timedelta(days=2, minutes=1),
        "assets": [Asset("s3://a/b")],
    }
    found = {name: sdk.DAG(name, schedule=s, start_date=START) for name, s in schedules.items()}
    found["default"] = sdk.DAG("default")
    found["continuous"] = sdk.DAG("c", schedule="@continuous", start_date=START, max_active_runs=1)
    found["options"] = sdk.DAG(
        "a.b",
        description="d",
        schedule=None,
        default_args={"start_date": START, "owner": "me", "params": {"q": 2}},
        end_date=datetime(2025, 1, 1),
        template_searchpath="sql",
        user_defined_macros={"m": 1},
        params={"p": 1},
        dagrun_timeout=timedelta(1),
        on_failure_callback=bare,
        on_success_callback=[bare],
        tags=["b", "a"],
        owner_links={"me": "https://example.com"},
        doc_md="d",
        dag_display_name="Shown",
        is_paused_upon_creation=False,
    )
    found["decorated"] = sdk.dag(schedule=None)(documented)()
    return found


def groups(version):
    sdk, _ = _names(version)
    with sdk.DAG("d", schedule=None) as dag:
        first = sdk.BaseOperator(task_id="first")
        outer = sdk.TaskGroup("outer", tooltip="t", default_args={"retries": 1})
        with outer, sdk.TaskGroup("inner", prefix_group_id=False):
            sdk.BaseOperator(task_id="t")
        first >> outer >> sdk.BaseOperator(task_id="last")
        sdk.task_group(documented)()

        @sdk.task_group
        def mapped(x):
            sdk.task(bare)(x)

        mapped.expand(x=[1, 2])
    return {"root": dag.task_group, **dag.task_group_dict}


def tasks(version):
    sdk, Asset = _names(version)
    task, classes = sdk.task, {}
    with sdk.DAG("d", schedule=None, start_date=START) as dag:
        sdk.BaseOperator(task_id="base")
        sdk.BaseOperator(task_id="options", outlets=[Asset("s3://a/b")], **_OPTIONS)
        for path, arguments in (_OPERATORS | _OF_ONE_VERSION[version]).items():
            module, _, name = path.rpartition(".")
            home = "airflow" if version == 2 else "airflow.providers.standard"
            classes[name] = getattr(import_module(f"{home}.{module}"), name)
            classes[name](task_id=name, **arguments)

        bash = classes["BashOperator"].partial
        bash(task_id="mapped", cwd="/").expand(bash_command=["a", "b"])
        bash(task_id="mapped_options", **_OPTIONS).expand_kwargs([{"bash_command": "a"}])
        classes["FileSensor"].partial(task_id="mapped_sensor").expand(filepath=["a"])
        trigger = classes["TriggerDagRunOperator"].partial(task_id="mapped_trigger")
        trigger.expand(trigger_dag_id=["a"])

        task(bare)(1)
        task(documented)(x=1)
        task(returns_dict)()
        for name in "doc", "doc_md", "doc_json", "doc_yaml", "doc_rst":
            task(documented, task_id=f"with_{name}", **{name: "own"})()
        task(documented, task_id="inherits_doc", default_args={"doc_md": "inherited"})()
        task(documented, task_id="task_mapped").expand(x=[1, 2])
        task(documented, task_id="task_mapped_kwargs").expand_kwargs([{"x": 1}])
        sdk.setup(task(bare, task_id="setup"))() >> sdk.teardown(task(bare, task_id="teardown"))()
        for name in "bash", "branch", "branch_virtualenv", "sensor", "short_circuit", "virtualenv":
            getattr(task, name)(task_id=f"task_{name}")(documented)()
        for name in "external_python", "branch_external_python":
            getattr(task, name)(task_id=f"task_{name}", python="/bin/python")(documented)()
    return dag.task_dict | {"alone": sdk.BaseOperator(task_id="alone")}


KINDS = dags, groups, tasks

"""What people's files do, and Airflow lets pass."""

import zipfile
from datetime import UTC, datetime

import pytest

from asyncflow import DagLoadError, Engine, load_dags
from asyncflow.core.errors import DagWarning
from tests.support import write

HEAD = """
from datetime import datetime, timedelta
from airflow import DAG
from airflow.configuration import conf
from airflow.decorators import dag as dag_decorator
from airflow.operators import BashOperator, DummyOperator, ExternalTaskSensor
from airflow.sensors.weekday import DayOfWeekSensor
from airflow.utils.state import TaskInstanceState
from airflow.utils.task_group import TaskGroup
def D(**k): return DAG("d", start_date=datetime(2024, 1, 1), **k)
def B(task_id="b", **k): return BashOperator(task_id=task_id, bash_command="true", **k)
"""
A_DAG = "from airflow import DAG\ndag = DAG({!r})"


def load(tmp_path, source, **options):
    return load_dags(write(tmp_path / "file.py", HEAD + source), **options)


@pytest.mark.parametrize(
    "source",
    [
        "d = DAG('d', schedule='@daily')\n"
        "assert (d.dialect.name, d.schedule_refusal, d.catchup) == ('airflow 3', None, False)",
        "assert B(dag=D(default_args={'on_failure_callback': ''})).on_failure_callback is None",
        "assert [B(dag=D(), retries=n).retries for n in (1.0, True, -1)] == [1, 1, 0]",
        "b = B(dag=D(), priority_weight=None, retry_delay=None)\n"
        "assert (b.priority_weight, b.retry_delay.seconds) == (1, 300)",
        "b = B(dag=D(), skip_exit_code=3, xcom_push=False)\n"
        "assert (b.skip_on_exit_code, b.do_xcom_push) == ([3], False)",
        "assert B(dag=D(default_args={'skip_exit_code': 3})).skip_on_exit_code == [3]",
        "s = DayOfWeekSensor(task_id='s', dag=D(), week_day='Monday', use_task_execution_day=1)\n"
        "assert s.use_task_logical_date",
        "ExternalTaskSensor(task_id='s', dag=D(), external_dag_id='x', external_task_id='y',\n"
        "    failed_states=[TaskInstanceState.REMOVED, 'shutdown'])\n"
        "ExternalTaskSensor.template_fields + ['x']",
        "assert D(concurrency=4, max_active_tasks=2).max_active_tasks == 4",
        "d = D(); d >> B('a') >> B(); assert d.task_count == 2",
        "d = D(); B('a') >> [B('c'), B(dag=d)]; assert d.task_count == 3",
        "d = D(); B(default_args={'dag': d}); assert d.task_ids == ['b']",
        "with D(), TaskGroup('My Group', prefix_group_id=False): assert B().task_id == 'b'",
        "assert dag_decorator('d', 'words')(lambda: None)().description == 'words'",
        "d = D(); a, b = B('a', dag=d), B(dag=d)\n"
        "a.outlets.append(1); a.add_outlets([2]); a.executor_config['k'] = 1\n"
        "assert (a.outlets, a.executor_config, b.outlets) == ([1, 2], {'k': 1}, [])",
        "d = D(); d.schedule_interval, d.concurrency = '0 5 * * *', 3\n"
        "assert (d.next_dagrun_info().logical_date.hour, d.max_active_tasks) == (5, 3)",
        "d = D(); assert (d.timezone.name, d.subdags, d.full_filepath) == ('UTC', [], __file__)",
        "with D():\n    with TaskGroup('g') as g: b = B()\n    B('a') >> g\n"
        "assert ([*g.get_roots()], g.upstream_task_ids, g.dag_id) == ([b], {'a'}, 'd')",
        "with D(), TaskGroup('g') as g: g.prefix = 's3/'; assert B().task_id == 'g.b'",
        "class Own(DAG):\n    def add_task(self, task): self.input = 1; super().add_task(task)\n"
        "with Own('d') as d, TaskGroup('g'): assert (B().task_id, d.input) == ('g.b', 1)",
        "from airflow.utils.dates import timedelta as t, timezone, date_range\n"
        "assert len(date_range(timezone.datetime(2024, 1, 1), num=-3, delta=t(1))) == 3",
        "from airflow.models.baseoperator import TriggerRule; from airflow.settings import json",
        "from airflow.decorators.task_group import task_group as a\n"
        "from airflow.decorators import task_group as b; assert a is b",
        "from airflow.models.dag import DagContext\n"
        "with D() as d: assert DagContext.get_current_dag() is d",
        "assert conf.get('core', 'base_log_folder') in conf.as_dict()['logging'].values()",
    ],
)
def test_what_airflow_accepts_loads(tmp_path, source):
    load(tmp_path, source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("assert B(dag=D(), on_retry_callback=['x', print]).on_retry_callback == [print]", "never"),
        ("assert D(on_failure_callback='x').on_failure_callback is None", "never called"),
        ("assert D(max_active_runs=-1).max_active_runs == 16", "default limit"),
        ("assert not D(schedule='0 0 30 2 *').has_schedule", "never comes"),
    ],
)
def test_what_cannot_be_meant_warns(tmp_path, source, message):
    with pytest.warns(DagWarning, match=message):
        load(tmp_path, source)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("DAG('d', schedule='@daily', catchup=True)", "needs a start_date"),
        ("from airflow.api.common.delete_dag import delete_dag; delete_dag('d')", "database"),
        ("from airflow.utils.json import AirflowJsonEncoder as E; E()", "the module `json`"),
        ("from asyncflow import DAG; B(dag=D(), retries=-1)", "whole number"),
        ("from asyncflow import DAG; B(dag=D(), skip_exit_code=1)", "no argument"),
        ("from asyncflow import DAG; D(on_failure_callback='')", "give a function"),
    ],
)
def test_what_is_still_refused(tmp_path, source, message):
    with pytest.raises(DagLoadError, match=message):
        load(tmp_path, source)


def test_of_one_files_namesakes_the_last_with_tasks_is_kept(tmp_path):
    with pytest.warns(DagWarning, match="built twice"):
        dags = load(tmp_path, "with D(): B('a')\nwith D(): B('b')\nempty = D()")
    assert dags["d"].task_ids == ["b"]


@pytest.mark.parametrize(
    ("lines", "version", "kept"),
    [
        ("test_*", None, "latest_prices old"),
        ("test_*", 3, "latest_prices old"),
        ("test_*", 2, "old"),
        ("^test_.*", None, "latest_prices old"),
        ("*.py\n!test_a.py", None, "test_a"),
        ("sub/*\n!sub/old.py\n/*.py", 3, "old"),
    ],
)
def test_airflowignore(tmp_path, lines, version, kept):
    for name in ("latest_prices", "test_a", "sub/old"):
        write(tmp_path / f"{name}.py", A_DAG.format(name.rpartition("/")[2]))
    write(tmp_path / ".airflowignore", lines)
    assert list(load_dags(tmp_path, airflow_version=version)) == kept.split()


def test_links_are_followed_once_and_only_a_zip_of_dags_is_loaded(tmp_path):
    write(tmp_path / "elsewhere" / "a.py", A_DAG.format("a"))
    (folder := tmp_path / "dags").mkdir()
    for link, target in {"one": "../elsewhere", "two": "one", "up": "..", "one/b": folder}.items():
        (folder / link).symlink_to(target)
    for name, member in {"packed.zip": "z.py", "data.zip": "z.csv"}.items():
        with zipfile.ZipFile(folder / name, "w") as archive:
            archive.writestr(member, A_DAG.format("z"))
    dags = load_dags(folder)
    assert (list(dags), list(dags.errors)) == (["z", "a"], [])


def test_an_archive_says_what_is_wrong_with_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "v1.zip", "w") as archive:
        archive.writestr("z.py", A_DAG.format("z") + "\n1 / 0")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "v1.zip").read_bytes()[:60])
    (tmp_path / "pointer.zip").write_text("version of a large file")
    cut, failing = load_dags(tmp_path).errors.values()
    assert "cut.zip" in str(cut) and "The archive cannot be read" in str(cut)
    assert "/v1-" in str(failing) and "z.py:3" in str(failing) and "ZeroDivision" in str(failing)


def test_a_group_s_positional_id_is_ignored_as_in_airflow(tmp_path):
    source = (
        "from airflow.decorators import task_group\n"
        "with D(): task_group('name')(lambda: B()).override(group_id='given')()\n"
    )
    plain = "def g(): B()\nwith D(): task_group('name')(g)()"
    with pytest.warns(DagWarning, match="group_id='name'"):
        assert load(tmp_path, source)["d"].task_ids == ["given.b"]
        assert load(tmp_path, source.splitlines(True)[0] + plain)["d"].task_ids == ["g.b"]


def test_a_renamed_copy_is_refused_and_not_dropped(tmp_path):
    source = "import copy\nd = D(); c = copy.copy(B(dag=d)); c.task_id = 'c'; d.add_task(c)"
    with pytest.raises(DagLoadError, match="renamed"):
        load(tmp_path, source)


@pytest.mark.parametrize(("version", "of_dag", "of_task"), [(2, None, 2020), (3, 2024, 2024)])
def test_airflow_3_takes_a_dags_start_from_default_args(tmp_path, version, of_dag, of_task):
    source = (
        "with DAG('d', default_args={'start_date': datetime(2024, 1, 1)}):\n"
        "    B(start_date=datetime(2020, 1, 1))"
    )
    dag = load(tmp_path, source, airflow_version=version)["d"]
    assert (dag.start_date and dag.start_date.year) == of_dag
    assert dag.get_task("b").start_date.year == of_task


def test_what_points_at_another_dag_has_airflows_attributes(tmp_path):
    source = """
from airflow.sensors.external_task import ExternalTaskMarker
with D():
    ExternalTaskSensor(task_id="s", external_dag_id="x", external_task_id="y")
    ExternalTaskMarker(task_id="m", external_dag_id="x", external_task_id="y", execution_date="a")
"""
    sensor, marker = load(tmp_path, source)["d"].tasks
    assert (sensor.external_task_ids, marker.execution_date) == (["y"], "a")
    marker.execution_date = "2024-01-02"
    assert marker.marked_task[2] == "2024-01-02"


@pytest.mark.parametrize(("version", "name"), [(2, "EXECUTION_DATE"), (3, "LOGICAL_DATE")])
def test_a_context_as_variables_has_each_airflows_names(tmp_path, version, name):
    source = """
from airflow.decorators import task
from airflow.utils.operator_helpers import context_to_airflow_vars
def read(**context): return context_to_airflow_vars(context, in_env_var_format=True)
with D(): task(read, email=["a@b.test", "c@d.test"])()
"""
    dag = load(tmp_path, source, airflow_version=version)["d"]
    found = dag.test(datetime(2024, 2, 3, tzinfo=UTC)).result("read")
    dates = {key: value for key, value in found.items() if key.endswith("_DATE")}
    assert dates == {f"AIRFLOW_CTX_{name}": "2024-02-03T00:00:00+00:00"}
    assert found["AIRFLOW_CTX_DAG_EMAIL"] == "a@b.test,c@d.test"


@pytest.mark.parametrize("version", [2, 3])
def test_a_default_start_as_text_gives_the_dag_its_start_and_zone(tmp_path, version):
    source = (
        "with DAG('d', schedule='0 5 * * *', catchup=True,\n"
        "    default_args={'start_date': '2024-01-02T00:00+09:00'}): B()"
    )
    dag = load(tmp_path, source, airflow_version=version)["d"]
    assert dag.start_date == dag.default_args["start_date"] == datetime(2024, 1, 1, 15, tzinfo=UTC)
    assert dag.next_dagrun_info().logical_date == datetime(2024, 1, 1, 20, tzinfo=UTC)


def test_airflow_2_names_a_test_s_run_by_its_date(tmp_path):
    dag = load(tmp_path, "with D(): pass", airflow_version=2)["d"]
    assert dag.test(datetime(2024, 2, 3, tzinfo=UTC)).run_id == "manual__2024-02-03T00:00:00+00:00"


CHANGED_LATER = """
from airflow.datasets import Dataset
from airflow.decorators import task
from airflow.models.mappedoperator import MappedOperator
from airflow.operators.python import PythonOperator
def alert(context): print("alerted")
def see(task, params, n=0):
    return [each.uri for each in task.outlets], params["who"], task.executor_config
def fail(n=0): 1 / 0
def mapped(function, name):
    if {is_decorated}: return task(function, task_id=name).expand(n=[0]).operator
    return PythonOperator.partial(task_id=name, python_callable=function).expand(op_args=[[]])
with D(params=dict(who="file")) as dag:
    sees, assigned, keyed = mapped(see, "sees"), mapped(fail, "assigned"), mapped(fail, "keyed")
    sees >> (ruled := mapped(see, "ruled"))
assert all(isinstance(each, MappedOperator) for each in dag.tasks)
assert not isinstance(B(), MappedOperator)
sees.outlets.append(Dataset("s3://audit/x"))
sees.params["who"], sees.executor_config["size"] = "policy", 2
assigned.on_failure_callback = keyed.partial_kwargs["on_failure_callback"] = [alert]
ruled.partial_kwargs["trigger_rule"] = "all_failed"
"""


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("is_decorated", [False, True])
def test_a_mapped_task_keeps_what_is_changed_after_it_was_made(tmp_path, version, is_decorated):
    source = CHANGED_LATER.format(is_decorated=is_decorated)
    run = load(tmp_path, source, airflow_version=version)["d"].test()
    assert [*map(list, run.result("sees"))] == [[["s3://audit/x"], "policy", {"size": 2}]]
    assert run.states["ruled"] == "skipped"
    for name in "assigned", "keyed":
        assert "alerted" in run.get_task_instance(name, 0).log


@pytest.mark.parametrize("mapping", ["expand(region=['eu'])", "expand_kwargs([{'region': 'eu'}])"])
def test_a_mapped_task_s_partial_kwargs_take_defaults_and_arguments(tmp_path, mapping):
    source = f"""
from airflow.decorators import task
@task(owner="ana")
def see(task, region="all", tier="none"): return [region, tier, task.owner, task.queue]
with D(): given = see.partial(tier="old").{mapping}.operator.partial_kwargs
given["op_kwargs"] = {{**given["op_kwargs"], "tier": "new"}}
given.setdefault("queue", "q"), given.setdefault("owner", "nobody")
"""
    assert load(tmp_path, source)["d"].test().result("see") == [["eu", "new", "ana", "q"]]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "change",
    [
        "t.partial_kwargs = {**t.partial_kwargs, **NEW}",
        "t.partial_kwargs = t.partial_kwargs.copy() | NEW",
        "t.partial_kwargs |= NEW",
        "t.partial_kwargs.update(NEW)",
        "k = t.partial_kwargs; t.retries = 0; t.partial_kwargs = k | dict(NEW, retries=2)",
        "k = t.partial_kwargs; t.partial_kwargs.update(NEW); t.partial_kwargs = {**k}",
        "k = t.partial_kwargs; k.pop('retries'); k['op_kwargs']['tier'] = 'new'",
    ],
)
def test_partial_kwargs_are_changed_as_any_dict_is(tmp_path, version, change):
    source = f"""
from airflow.decorators import task
from airflow.operators.python import PythonOperator
def see(n, tier, task=None): return [tier, task.retries]
with D() as dag:
    old = dict(task_id="classic", python_callable=see, op_kwargs=dict(tier="old"), retries=2)
    PythonOperator.partial(**old).expand(op_args=[[1]])
    task(see, retries=2).partial(tier="old").expand(n=[1])
NEW = dict(retries=0, op_kwargs=dict(tier="new"))
for t in dag.tasks: {change}
"""
    run = load(tmp_path, source, airflow_version=version)["d"].test()
    assert [list(run.result(name)[0]) for name in ("classic", "see")] == [["new", 0]] * 2


@pytest.mark.parametrize("executor", ["local", "isolated"])
async def test_a_hook_that_is_put_into_partial_kwargs_is_called(tmp_path, executor):
    source = """
from airflow.decorators import task
from airflow.exceptions import AirflowSkipException
from airflow.operators.bash import BashOperator
def guard(ctx): raise AirflowSkipException
with D() as dag:
    BashOperator.partial(task_id="bash").expand(bash_command=["true"])
    task(lambda n: n, task_id="function").expand(n=[1])
for t in dag.tasks: t.partial_kwargs["pre_execute"] = guard
"""
    async with Engine(executor=executor) as engine:
        run = await engine.run(load(tmp_path, source)["d"])
    assert run.states == {"bash": "skipped", "function": "skipped"}


def test_a_mapped_group_s_items_are_no_templates(tmp_path):
    source = """
from airflow.decorators import task, task_group
see = task(lambda text: text, task_id="see")
with D(): task_group(lambda v: see(v), group_id="g").expand(v=["{{ 1 + 1 }}"])
"""
    assert load(tmp_path, source)["d"].test().result("g.see") == ["{{ 1 + 1 }}"]


def test_a_missing_variable_is_no_airflow_exception(tmp_path):
    source = """
from airflow.exceptions import AirflowException
from airflow.models import Variable
try: Variable.get("nowhere")
except AirflowException: pass
except KeyError as error: dag = D(description=str(error))
"""
    assert "VARIABLE_NOT_FOUND" in load(tmp_path, source)["d"].description

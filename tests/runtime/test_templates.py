"""Templates, Variables, Connections, and keeping their secrets."""

import logging

import jinja2
import pytest
import structlog

from asyncflow import BashOperator, Connection, PythonOperator, Variable, get_current_context, task
from asyncflow.compat.standins.dags import Airflow2DAG
from asyncflow.core.errors import TemplateError
from tests.support import run_once, run_task


def echo(template):
    return lambda: PythonOperator(
        task_id="echo", python_callable=lambda text: text, op_args=[template]
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ nothing }}", "'nothing' is undefined"),
        ("a\n{{ ds", "line 2"),
        ("{{ var.value.absent }}", "AIRFLOW_VAR_ABSENT"),
        ("{{ conn.absent.host }}", "AIRFLOW_CONN_ABSENT"),
        ("{{ ds.__class__.__mro__ }}", "unsafe"),
        ("{{ macros.ds_add('x', 1) }}", "ValueError"),
    ],
)
async def test_a_bad_template_fails_its_task_with_the_cause(template, message):
    instance = await run_task(echo(template))
    assert instance.state == "failed"
    assert message in instance.reason


@pytest.mark.parametrize("executor", ["local", "process"])
@pytest.mark.parametrize(
    ("template", "kind"),
    [
        ("{{ nothing }}", jinja2.UndefinedError),
        ("{{ ds", jinja2.TemplateSyntaxError),
        ("{% include 'absent' %}", jinja2.TemplateNotFound),
    ],
)
async def test_a_templates_error_has_jinjas_class_in_an_airflow_dag(template, kind, executor):
    options = {"dag_options": {"default_args": {"executor": executor}}}
    own = await run_task(echo(template), **options)
    airflows = await run_task(echo(template), dag_class=Airflow2DAG, **options)
    assert (type(own.error), type(airflows.error)) == (TemplateError, kind)
    assert airflows.reason.count("line 1") == (kind is jinja2.TemplateSyntaxError)
    assert own.reason in airflows.reason


async def test_a_template_file_as_windows_saves_it(tmp_path):
    (tmp_path / "part.sh").write_bytes(b"word='\xea\xb0\x80'\r\n")
    (tmp_path / "job.sh").write_bytes(
        b"\xef\xbb\xbf{% include 'part.sh' %}\r\necho $word {{ ds }}\r\n"
    )
    instance = await run_task(
        lambda: BashOperator(task_id="job", bash_command="job.sh"),
        dag_options={"template_searchpath": str(tmp_path)},
    )
    assert instance.xcoms["return_value"] == "가 2024-03-04"


async def test_the_environment_beats_the_engines_own_settings(monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_CITY", "Busan")
    instance = await run_task(
        echo(
            "{{ var.value.city }} {{ var.json.limits.high }} {{ conn.db.port }} {{ conn.api.host }}"
        ),
        variables={"city": "Seoul", "limits": {"high": 3}},
        connections={"db": "postgres://h:5432/x", "api": {"conn_type": "http", "host": "a"}},
    )
    assert instance.xcoms["return_value"] == "Busan 3 5432 a"


async def test_a_variable_that_a_task_sets_stays_in_its_engine():
    await run_task(task(lambda: Variable.set("engines_own", 1), task_id="sets"))
    with pytest.raises(KeyError, match="does not exist"):
        Variable.get("engines_own")


async def test_a_bad_connection_is_named_without_its_password():
    instance = await run_task(
        task(lambda: Connection.get("db"), task_id="t"),
        connections={"db": "postgres://me:sw0rd/fish@host"},
    )
    assert "The Connection `db` is not valid" in instance.reason
    assert "sw0rd" not in instance.log


async def test_secrets_are_masked_wherever_text_leaves_a_task(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_DB", "postgres://me:pa%24s-one@host?api_key=key-two")
    monkeypatch.setenv("AIRFLOW_VAR_SLACK_TOKEN", "token-three")

    @task
    def leaks(**context):
        connection = Connection.get("db")
        print(context)
        print(get_current_context())
        print(connection, connection.get_uri(), connection.extra)
        print("token-", end="")
        print("three")
        context["task"].log.info("%s", Variable.get("slack_token"))
        structlog.get_logger().info("hello", key=connection.password)
        raise ValueError(connection.password)

    conf = {"password": "conf-four"}
    python = await run_task(leaks, conf=conf)
    shell = await run_task(lambda: BashOperator(task_id="env", bash_command="env | grep ^AIRFLOW_"))
    text = python.log + python.reason + shell.log
    for secret in ("pa$s-one", "pa%24s-one", "key-two", "token-three", "conf-four"):
        assert secret not in text
    assert python.reason == "ValueError: ***"
    assert "AIRFLOW_VAR_SLACK_TOKEN=***" in shell.log
    assert "hello" in python.log


async def test_a_printed_context_is_readable():
    instance = await run_task(task(lambda: print(get_current_context()), task_id="show"))
    assert "'ds': '2024-03-04'" in instance.log
    assert "'ti': <TaskInstance: one.show manual__" in instance.log
    assert " at 0x" not in instance.log


async def test_a_traceback_shows_no_local_variable():
    @task
    def fails():
        hidden = "-".join(["local", "value"])
        raise ValueError(len(hidden))

    assert "local-value" not in (await run_task(fails)).log


async def test_the_hosts_handlers_get_a_tasks_records_masked(caplog):
    @task
    def logs():
        try:
            raise ValueError(Variable.get("db_password"))
        except ValueError as error:
            logging.getLogger("etl").exception("pw %s", error)

    await run_task(logs, variables={"db_password": "hunter22"})
    assert "pw ***" in caplog.text
    assert "ValueError: ***" in caplog.text
    assert "hunter22" not in caplog.text


@pytest.mark.parametrize("name", ["{{ 6 * 7 }}", "{"])
async def test_a_conf_never_becomes_a_template_through_expand_kwargs(name):
    from airflow.sdk import DAG

    with DAG("d") as dag:
        rows = task(lambda dag_run: [{"text": dag_run.conf["name"] + "{ 6 * 7 }}"}], task_id="a")
        task(lambda text: text, task_id="b").expand_kwargs(rows())
    (record,) = (await run_once(dag, {"name": name})).get_task_instances("b")
    assert record.state == "failed" and "from the run's conf" in record.reason

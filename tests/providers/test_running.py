import gc
import json
from contextlib import closing

import pytest

from asyncflow import task
from tests.support import run_once, run_task

QUICK = {"retry_delay": 0, "poke_interval": 0.01}


@pytest.fixture(params=["memory", "stored"])
def store(request, tmp_path):
    return tmp_path / "state.db" if request.param == "stored" else None


async def test_sql_on_postgresql(postgres, store, tmp_path):
    from airflow import DAG
    from airflow.decorators import task
    from airflow.hooks.postgres_hook import PostgresHook
    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.providers.postgres.operators.postgres import PostgresOperator
    from airflow.sensors.sql import SqlSensor

    (tmp_path / "make.sql").write_text(
        "DROP TABLE IF EXISTS {{ params.table }}; CREATE TABLE {{ params.table }} (n int, day date)"
    )

    @task
    def read():
        hook = PostgresHook(postgres_conn_id="db")
        hook.insert_rows("sales", [(3, "2024-03-05")])
        with hook.get_sqlalchemy_engine().connect() as connection:
            assert connection.exec_driver_sql("SELECT count(*) FROM sales").scalar() == 3
        return hook.get_records("SELECT n, day::text FROM sales ORDER BY n")

    @task.sql(conn_id="db")
    def count():
        return "SELECT count(*) FROM {{ params.table }}"

    defaults = {**QUICK, "conn_id": "db", "postgres_conn_id": "db"}
    with DAG(
        "sql", default_args=defaults, params={"table": "sales"}, template_searchpath=str(tmp_path)
    ) as dag:
        make = PostgresOperator(task_id="make", sql="make.sql")
        insert = SQLExecuteQueryOperator.partial(
            task_id="insert", sql="INSERT INTO sales VALUES (%(n)s, '{{ ds }}')"
        ).expand(parameters=[{"n": 1}, {"n": 2}])
        both = SqlSensor(task_id="both", sql="SELECT count(*) = 2 FROM sales")
        make >> [insert, both] >> read() >> count()
        SQLExecuteQueryOperator(task_id="wrong", sql="SELECT * FROM nowhere", retries=1)
    run = await run_once(dag, connections={"db": postgres}, store=store)
    assert run.result("read") == [[1, "2024-03-04"], [2, "2024-03-04"], [3, "2024-03-05"]]
    assert run.result("count") == [[3]]
    wrong = run.get_task_instance("wrong")
    assert (wrong.try_number, '"nowhere" does not exist' in wrong.reason) == (2, True)
    assert postgres.split(":")[2].split("@")[0] not in "".join(
        each.log for each in run.get_task_instances()
    )


@pytest.mark.parametrize("deferrable", [False, True])
async def test_http(deferrable, site, store):
    from airflow.providers.http.operators.http import HttpOperator, SimpleHttpOperator
    from airflow.providers.http.sensors.http import HttpSensor
    from airflow.sdk import DAG

    with DAG("http", default_args={**QUICK, "deferrable": deferrable, "method": "GET"}) as dag:
        HttpSensor(task_id="up", endpoint="flaky/health") >> HttpOperator.partial(
            task_id="get", response_filter=lambda response: response.json()["path"], retries=1
        ).expand(endpoint=["day/{{ ds }}", "flaky/page"])
        SimpleHttpOperator(task_id="broken", endpoint="broken", method="POST", data="{{ ds }}")
    run = await run_once(dag, connections={"http_default": site.url}, store=store)
    assert run.states == {"up": "success", "get": "success", "broken": "failed"}
    assert run.result("get") == ["/day/2024-03-04", "/flaky/page"]
    assert [each.try_number for each in run.get_task_instances("get")] == [1, 2]
    assert ("/broken", "2024-03-04") in site.requests or deferrable
    assert "404" in run.get_task_instance("broken").reason
    assert ("deferred" in [event.state async for event in run.events()]) == deferrable


async def test_slack_as_an_operator_and_as_a_notifier(site):
    from airflow.providers.slack.notifications.slack_webhook import send_slack_webhook_notification
    from airflow.providers.slack.operators.slack_webhook import SlackWebhookOperator
    from airflow.sdk import DAG, task

    alert = send_slack_webhook_notification(
        slack_webhook_conn_id="slack", text="{{ ti.task_id }} failed"
    )
    with DAG("slack") as dag:
        say = SlackWebhookOperator(task_id="say", slack_webhook_conn_id="slack", message="{{ ds }}")
        say >> task(lambda: 1 / 0, task_id="divide", on_failure_callback=alert)()
    await run_once(
        dag,
        connections={"slack": {"conn_type": "slackwebhook", "password": f"{site.url}/hook/t-1"}},
    )
    assert [json.loads(body)["text"] for _, body in site.requests] == [
        "2024-03-04",
        "divide failed",
    ]


@pytest.mark.parametrize("deferrable", [False, True])
async def test_s3(deferrable, s3, store):
    from airflow.providers.amazon.aws.hooks.s3 import S3Hook
    from airflow.providers.amazon.aws.operators import s3 as operators
    from airflow.providers.amazon.aws.sensors.s3 import S3KeySensor
    from airflow.sdk import DAG, task

    bucket = f"bucket-{deferrable}-{bool(store)}".lower()

    @task.sensor(poke_interval=0.01)
    def once_it_waits(dag_run):
        return dag_run.get_task_instance("wait").state in ("deferred", "up_for_reschedule")

    with DAG("s3", default_args={**QUICK, "bucket_name": bucket, "s3_bucket": bucket}) as dag:
        make = operators.S3CreateBucketOperator(task_id="make")
        put = operators.S3CreateObjectOperator.partial(task_id="put", data="{{ ds }}").expand(
            s3_key=["a", "b"]
        )
        wait = S3KeySensor(task_id="wait", bucket_key="b", deferrable=deferrable)
        make >> [wait, once_it_waits()]
        dag.get_task("once_it_waits") >> put
        wait >> task(lambda key: S3Hook().read_key(key, bucket), task_id="read", retries=1).expand(
            key=["b", "none"]
        )
    run = await run_once(dag, connections={"aws_default": s3}, store=store)
    found, missing = run.get_task_instances("read")
    assert (found.xcoms["return_value"], missing.state, missing.try_number) == (
        "2024-03-04",
        "failed",
        2,
    )


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The hook leaves a pool open.
async def test_an_airflow_2_dags_hook_has_the_driver_and_the_methods_of_its_time(postgres):
    import airflow
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    def old_ways():
        hook = PostgresHook("db")
        assert len(hook.get_pandas_df("select 1")) == 1
        return hook.get_first("select 1; select 2 where 1 in %(some)s", {"some": (1, 2)})

    def driver():
        with closing(PostgresHook("db").get_conn()) as connection:
            return type(connection).__module__.partition(".")[0]

    options = {"connections": {"db": postgres}}
    old = await run_task(task(old_ways), dag_class=airflow.DAG, **options)
    assert old.xcoms.get("return_value") == (2,), old.log
    assert (await run_task(task(driver), **options)).xcoms["return_value"] == "psycopg"
    gc.collect()

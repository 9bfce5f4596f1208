"""Libraries that build DAGs: astronomer-cosmos with real dbt, dag-factory and gusty."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest

from asyncflow import check_dags, load_dags
from tests.support import command, run_once, write


@pytest.fixture(autouse=True)
def dbt_on_the_path(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("AIRFLOW__COSMOS__CACHE_DIR", str(tmp_path / "cache"))


def states(run):
    return {each.task_id: each.state for each in run.get_task_instances()}


def dbt_project(folder, least):
    """Its one test fails if a total is below `least`."""
    files = {
        "dbt_project.yml": "{name: shop, profile: shop}",
        "profiles.yml": f"""
            shop: {{target: dev, outputs: {{dev: {{type: duckdb, path: {folder}/shop.duckdb}}}}}}
        """,
        "seeds/orders.csv": "customer,amount\nann,3\nann,4\nbob,5\n",
        "models/totals.sql": """
            {{ config(materialized='table') }}
            select customer, sum(amount) as total, '{{ var("day", "") }}' as day
            from {{ ref('orders') }} group by customer
        """,
        "models/best.sql": "select * from {{ ref('totals') }} order by total desc limit 1",
        "tests/enough.sql": f"select * from {{{{ ref('totals') }}}} where total < {least}",
    }
    for name, text in files.items():
        write(folder / name, text)
    return f"""
        from cosmos import DbtDag, DbtTaskGroup, ExecutionConfig, ProfileConfig
        from cosmos import ProjectConfig
        from cosmos.constants import ExecutionMode, InvocationMode

        shop = dict(
            project_config=ProjectConfig("{folder}", install_dbt_deps=False),
            profile_config=ProfileConfig(
                "shop", "dev", profiles_yml_filepath="{folder}/profiles.yml"
            ),
            operator_args={{"vars": {{"day": "{{{{ ds }}}}"}}, "priority_weight": 7}},
        )
    """


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("version", "mode"), [(2, "local"), (3, "watcher")])
def test_cosmos_builds_and_tests_a_dbt_project(tmp_path, version, mode):
    import duckdb

    dag = f"""
        how = ExecutionConfig(ExecutionMode("{mode}"))
        dag = DbtDag(dag_id="shop", schedule=None, execution_config=how, **shop)  # For airflow.
    """
    file = write(tmp_path / "dags/shop.py", dbt_project(tmp_path / "shop", least=0) + dag)
    done = command("run", file, "--logical-date", "2024-03-04", "--airflow-version", version)
    assert done.returncode == 0, done.stdout + done.stderr
    with closing(duckdb.connect(tmp_path / "shop/shop.duckdb")) as database:
        assert database.sql("select * from best").fetchall() == [("ann", 7, "2024-03-04")]


async def test_a_failed_dbt_test_stops_the_models_below_it(tmp_path):
    dag = """
        from airflow.sdk import DAG
        from airflow.providers.standard.operators.empty import EmptyOperator

        how = ExecutionConfig(invocation_mode=InvocationMode.SUBPROCESS)
        with DAG("shop"):
            group = DbtTaskGroup(group_id="dbt", execution_config=how, **shop)
            group >> EmptyOperator(task_id="end")
    """
    file = write(tmp_path / "dags/shop.py", dbt_project(tmp_path / "shop", least=6) + dag)
    dag = load_dags(file)["shop"]
    assert dag.get_task("dbt.best_run").priority_weight == 7
    run = await run_once(dag)
    assert states(run) == {
        "dbt.orders_seed": "success",
        "dbt.totals.run": "success",
        "dbt.totals.test": "failed",
        "dbt.best_run": "upstream_failed",
        "end": "upstream_failed",
    }
    assert "Got 1 result" in run.get_task_instance("dbt.totals.test").log


def test_a_check_minds_the_policy_of_cosmos_only_if_it_would_act(tmp_path, monkeypatch):
    file = write(tmp_path / "dag.py", "from airflow.sdk import DAG\ndag = DAG('d')")
    assert not check_dags(file).findings
    monkeypatch.setenv("AIRFLOW__COSMOS__WATCHER_DBT_EXECUTION_QUEUE", "large")
    assert [each.message for each in check_dags(file).findings] == [
        "A package's `task_instance_mutation_hook` is never applied."
    ]


async def test_dag_factory_builds_from_yaml(tmp_path):
    write(
        tmp_path / "dags/steps.py",
        """
        def numbers(): return [1, 2]
        def double(n): return 2 * n
        def greet(name): return f"hello {name}"
    """,
    )
    write(
        tmp_path / "dags/made.yml",
        """
        default:
          default_args: {owner: data, start_date: 2024-01-01, retries: 2}
        made:
          schedule: "0 3 * * *"
          catchup: false
          tags: [yaml]
          task_groups:
            - {group_name: first, tooltip: One}
            - {group_name: second, dependencies: [first]}
          tasks:
            - task_id: say
              operator: airflow.providers.standard.operators.bash.BashOperator
              bash_command: "echo {{ ds }}"
              task_group_name: first
              outlets: [{__type__: airflow.sdk.Asset, uri: "file:///said"}]
            - task_id: greet
              operator: airflow.providers.standard.operators.python.PythonOperator
              python_callable: steps.greet
              op_kwargs: {name: ann}
              task_group_name: second
            - {task_id: numbers, decorator: airflow.sdk.task, python_callable: steps.numbers}
            - task_id: double
              decorator: airflow.sdk.task
              python_callable: steps.double
              expand: {n: +numbers}
            - task_id: each
              operator: airflow.providers.standard.operators.bash.BashOperator
              partial: {env: {WORD: x}}
              expand: {bash_command: ["echo a$WORD", "echo b$WORD"]}
              dependencies: [second]
    """,
    )
    file = write(
        tmp_path / "dags/factory.py",
        """
        from pathlib import Path
        from dagfactory import load_yaml_dags  # For airflow.

        load_yaml_dags(globals(), dags_folder=str(Path(__file__).parent))
    """,
    )
    dag = load_dags(file)["made"]
    greet = dag.get_task("second.greet")
    assert (greet.upstream_task_ids, greet.owner, greet.retries) == ({"first.say"}, "data", 2)
    assert [asset.uri for asset in dag.get_task("first.say").outlets] == ["file:///said"]
    run = await run_once(dag)
    assert [run.result(name) for name in ("first.say", "second.greet", "double", "each")] == [
        "2024-03-04",
        "hello ann",
        [2, 4],
        ["ax", "bx"],
    ]


@pytest.mark.parametrize("version", [2, 3])
async def test_gusty_builds_from_a_folder(tmp_path, version):
    bash = "operator: airflow.providers.standard.operators.bash.BashOperator"
    files = {
        "METADATA.yml": """
            schedule: "@daily"
            default_args: {start_date: 2024-01-01 00:00:00, retries: 2}
        """,
        "fetch/say.yml": f"{bash}\nbash_command: 'echo {{{{ ds }}}}'\n",
        "report/METADATA.yml": "dependencies: [fetch]",
        "report/count.py": "# ---\n# python_callable: main\n# ---\ndef main():\n    return 3\n",
        "last.yml": f"""
            {bash}
            bash_command: echo done
            trigger_rule: all_done
            dependencies: [count]
        """,
    }
    for name, text in files.items():
        write(tmp_path / "dags/daily" / name, text)
    file = write(
        tmp_path / "dags/daily.py",
        """
        from gusty import create_dag  # For airflow.

        dag = create_dag(__file__.removesuffix(".py"), latest_only=False)
    """,
    )
    dag = load_dags(file, airflow_version=version)["daily"]
    assert {task.task_id: task.upstream_task_ids for task in dag.tasks} == {
        "say": set(),
        "count": {"say"},
        "last": {"count"},
    }
    last = dag.get_task("last")
    assert (dag.schedule, last.retries, last.trigger_rule) == ("@daily", 2, "all_done")
    run = await run_once(dag)
    assert [run.result(name) for name in ("say", "count", "last")] == ["2024-03-04", 3, "done"]

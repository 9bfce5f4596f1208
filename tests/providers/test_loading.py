import json
import subprocess
import sys
import sysconfig
from importlib import import_module
from pathlib import Path

from asyncflow import load_dags
from asyncflow.compat.providers import provider_of
from tests.support import command, write


def test_dags_that_use_other_providers_load(tmp_path):
    file = write(
        tmp_path / "others.py",
        """
        from airflow.contrib.operators.ssh_operator import SSHOperator
        from airflow.providers.cncf.kubernetes.operators.kubernetes_pod import KubernetesPodOperator
        from airflow.kubernetes.pod_generator import PodGenerator
        from airflow.providers.cncf.kubernetes.secret import Secret
        from airflow.providers.common.messaging.triggers.msg_queue import MessageQueueTrigger
        from airflow.providers.docker.operators.docker import DockerOperator
        from airflow.providers.google.cloud.operators.bigquery import BigQueryInsertJobOperator
        from airflow.providers.google.cloud.operators.kubernetes_engine import GKEStartPodOperator
        from airflow.providers.google.cloud.transfers.gcs_to_bigquery import GCSToBigQueryOperator
        from airflow.providers.sftp.operators.sftp import SFTPOperator
        from airflow.sdk import DAG, chain, task

        @task.docker(image="python")
        def in_docker(): ...

        @task.kubernetes(image="python", namespace="n")
        def in_a_pod(value): ...

        with DAG("others", default_args={"image": "alpine", "ssh_conn_id": "ssh"}):
            secret = Secret("env", "KEY", "keys", "key")
            chain(
                SSHOperator(task_id="ssh", command="true"),
                SFTPOperator(task_id="sftp", local_filepath="a", remote_filepath="b"),
                DockerOperator.partial(task_id="docker").expand(command=["a", "b"]),
                KubernetesPodOperator(task_id="pod", secrets=[secret], env_vars={"A": "{{ ds }}"}),
                GKEStartPodOperator(task_id="gke", location="l", cluster_name="c"),
                BigQueryInsertJobOperator(task_id="query", configuration={}),
                GCSToBigQueryOperator(
                    task_id="load", bucket="b", source_objects=["o"],
                    destination_project_dataset_table="d.t",
                ),
            )
            in_a_pod(in_docker())
    """,
    )
    dag = load_dags(file)["others"]
    assert [task.task_id for task in dag.leaves] == ["load", "in_a_pod"]
    assert dag.get_task("in_a_pod").upstream_task_ids == {"in_docker"}
    pod = dag.get_task("pod").copy_for_try({})
    pod.render_template_fields({"ds": "today"})
    assert [(each.name, each.value) for each in pod.env_vars] == [("A", "today")]
    assert dag.get_task("pod").env_vars == {"A": "{{ ds }}"}


def test_every_module_imports_unless_it_needs_another_package():
    root = Path(sysconfig.get_path("purelib"))
    files = sorted(root.glob("airflow/providers/**/*.py"))
    failures = {}
    for file in files:
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        try:
            import_module(name)
        except Exception as error:
            if "example_dags" not in name and not needs_another_package(error):
                failures[name] = repr(error)
    assert len(files) > 500
    assert failures == {}


def needs_another_package(error):
    while cause := error.__cause__ or error.__context__:
        error = cause
    if not isinstance(error, ModuleNotFoundError):
        return False
    return not error.name.startswith("airflow.") or bool(provider_of(error.name))


def test_the_script_for_a_container_runs(tmp_path):
    import pickle

    from airflow.providers.common.compat.standard.utils import write_python_script
    from airflow.sdk import DAG, task

    @task.docker(image="python")
    def double(n):
        return 2 * n

    with DAG("script"):
        source = double(4).operator.get_python_source()
    script, given, result = (tmp_path / name for name in ("script.py", "in", "out"))
    facts = {
        "pickling_library": "pickle",
        "python_callable": "double",
        "python_callable_source": source,
    }
    write_python_script(jinja_context=facts, filename=script)
    given.write_bytes(pickle.dumps({"args": [4], "kwargs": {}}))
    subprocess.run([sys.executable, script, given, result], check=True)
    assert pickle.loads(result.read_bytes()) == 8


def test_no_airflow_came_with_them(tmp_path):
    listed = json.loads(command("providers", "list", "--json").stdout)
    assert {"name": "postgres", "version": "7.1.2"} in listed
    bare = subprocess.run(
        [sys.executable, "-c", "import airflow.sdk"], capture_output=True, text=True
    )
    assert "No module named 'airflow.sdk'" in bare.stderr
    file = write(tmp_path / "dag.py", "from airflow.providers.postgres.hooks.gone import Hook")
    assert (
        "`postgres` 7.1.2 has no `airflow.providers.postgres.hooks.gone`"
        in command("graph", file).stderr
    )

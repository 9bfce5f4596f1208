"""A provider's own secrets backend, against moto."""

import json

import boto3

from tests.support import command, write

DAG_FILE = """
    from airflow.sdk import DAG, BaseHook, Variable, task

    with DAG("d"):
        @task
        def read():
            host = BaseHook.get_connection("db").host
            return [Variable.get("bucket"), host, Variable.get("absent", 0)]

        read()
"""


def test_variables_and_connections_come_from_secrets_manager(s3, tmp_path):
    place = {**s3["extra"], "aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.client("secretsmanager", **place)
    client.create_secret(Name="airflow/variables/bucket", SecretString="real-bucket")
    client.create_secret(Name="airflow/connections/db", SecretString="postgres://me:pw@there/x")
    done = command(
        *("run", write(tmp_path / "d.py", DAG_FILE), "--json"),
        AIRFLOW__SECRETS__BACKEND="airflow.providers.amazon.aws.secrets.secrets_manager."
        "SecretsManagerBackend",
        AIRFLOW__SECRETS__BACKEND_KWARGS=json.dumps(place),
    )
    (task,) = json.loads(done.stdout)["tasks"]
    assert task["xcom"] == {"return_value": ["real-bucket", "there", 0]}, task["reason"]

"""Names that providers have dropped or moved, and that people's files still use."""

from asyncflow.compat.tables import names_from as _from
from asyncflow.compat.tables import under_airflow

_SQL = "airflow.providers.common.sql"
_PODS = "airflow.providers.cncf.kubernetes"
_AWS = "airflow.providers.amazon.aws"


def _dropped(name: str) -> dict[str, str]:
    return _from("compat.dropped", name)


MODULES = under_airflow(
    {
        "providers.amazon.aws.operators.redshift_sql": _dropped("RedshiftSQLOperator"),
        "providers.amazon.aws.operators.ecs": _from(
            f"{_AWS}.operators.ecs",
            ECSOperator="EcsRunTaskOperator",
            EcsOperator="EcsRunTaskOperator",
        ),
        "providers.amazon.aws.operators.s3_bucket providers.amazon.aws.operators.s3_copy_object "
        "providers.amazon.aws.operators.s3_delete_objects "
        "providers.amazon.aws.operators.s3_list": _from(
            f"{_AWS}.operators.s3",
            """S3CreateBucketOperator S3DeleteBucketOperator S3CopyObjectOperator
            S3DeleteObjectsOperator S3ListOperator""",
        ),
        "providers.amazon.aws.operators.athena": _from(
            f"{_AWS}.operators.athena", AWSAthenaOperator="AthenaOperator"
        ),
        "providers.amazon.aws.operators.batch": _from(
            f"{_AWS}.operators.batch", AwsBatchOperator="BatchOperator"
        ),
        "providers.amazon.aws.operators.glue": _from(
            f"{_AWS}.operators.glue", AwsGlueJobOperator="GlueJobOperator"
        ),
        "providers.amazon.aws.operators.glue_crawler": _from(
            f"{_AWS}.operators.glue_crawler", AwsGlueCrawlerOperator="GlueCrawlerOperator"
        ),
        "providers.amazon.aws.sensors.glue": _from(
            f"{_AWS}.sensors.glue", AwsGlueJobSensor="GlueJobSensor"
        ),
        "providers.amazon.aws.operators.emr_add_steps "
        "providers.amazon.aws.operators.emr_create_job_flow "
        "providers.amazon.aws.operators.emr_modify_cluster "
        "providers.amazon.aws.operators.emr_terminate_job_flow": _from(
            f"{_AWS}.operators.emr",
            """EmrAddStepsOperator EmrCreateJobFlowOperator EmrModifyClusterOperator
            EmrTerminateJobFlowOperator""",
        ),
        "providers.amazon.aws.sensors.emr_job_flow providers.amazon.aws.sensors.emr_step": _from(
            f"{_AWS}.sensors.emr", "EmrJobFlowSensor EmrStepSensor"
        ),
        "providers.amazon.aws.sensors.s3_key": _from(f"{_AWS}.sensors.s3", "S3KeySensor"),
        "providers.amazon.aws.operators.sagemaker_endpoint "
        "providers.amazon.aws.operators.sagemaker_training": _from(
            f"{_AWS}.operators.sagemaker", "SageMakerEndpointOperator SageMakerTrainingOperator"
        ),
        "providers.cncf.kubernetes.operators.kubernetes_pod": _from(
            f"{_PODS}.operators.pod", "KubernetesPodOperator"
        ),
        "kubernetes.secret contrib.kubernetes.secret": _from(f"{_PODS}.secret", "Secret"),
        "providers.http.operators.http": _dropped("SimpleHttpOperator"),
        "providers.jdbc.operators.jdbc": _dropped("JdbcOperator"),
        "providers.microsoft.mssql.operators.mssql": _dropped("MsSqlOperator"),
        "providers.mysql.operators.mysql": _dropped("MySqlOperator"),
        "providers.oracle.operators.oracle": _dropped("OracleOperator"),
        "providers.postgres.operators.postgres": _dropped("PostgresOperator"),
        "providers.snowflake.operators.snowflake": _dropped("SnowflakeOperator"),
        "providers.sqlite.operators.sqlite": _dropped("SqliteOperator"),
        "providers.trino.operators.trino": _dropped("TrinoOperator"),
        "providers.vertica.operators.vertica": _dropped("VerticaOperator"),
        "providers.slack.notifications.slack_notifier": _from(
            "airflow.providers.slack.notifications.slack", "SlackNotifier send_slack_notification"
        ),
        "hooks.dbapi hooks.dbapi_hook": _from(f"{_SQL}.hooks.sql", "DbApiHook"),
        "operators.generic_transfer": _from(
            f"{_SQL}.operators.generic_transfer", "GenericTransfer"
        ),
        "operators.sensors": _from(f"{_SQL}.sensors.sql", "SqlSensor")
        | _from(f"{_AWS}.sensors.s3", "S3KeySensor")
        | _from("airflow.providers.http.sensors.http", "HttpSensor"),
    }
)

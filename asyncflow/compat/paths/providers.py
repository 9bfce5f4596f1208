"""What providers have dropped or moved, and how they find each other."""

TABLE = {
    "airflow.providers.amazon.aws.operators.athena": {
        "AWSAthenaOperator=AthenaOperator": "providers.amazon.aws.operators.athena",
    },
    "airflow.providers.amazon.aws.operators.batch": {
        "AwsBatchOperator=BatchOperator": "providers.amazon.aws.operators.batch",
    },
    "airflow.providers.amazon.aws.operators.ecs": {
        "ECSOperator=EcsRunTaskOperator EcsOperator=EcsRunTaskOperator": """
            providers.amazon.aws.operators.ecs""",
    },
    "airflow.providers.amazon.aws.operators.emr": {
        """EmrAddStepsOperator EmrCreateJobFlowOperator EmrModifyClusterOperator
            EmrTerminateJobFlowOperator""": """providers.amazon.aws.operators.emr_add_steps
            providers.amazon.aws.operators.emr_create_job_flow
            providers.amazon.aws.operators.emr_modify_cluster
            providers.amazon.aws.operators.emr_terminate_job_flow""",
    },
    "airflow.providers.amazon.aws.operators.glue": {
        "AwsGlueJobOperator=GlueJobOperator": "providers.amazon.aws.operators.glue",
    },
    "airflow.providers.amazon.aws.operators.glue_crawler": {
        "AwsGlueCrawlerOperator=GlueCrawlerOperator": "providers.amazon.aws.operators.glue_crawler",
    },
    "airflow.providers.amazon.aws.operators.s3": {
        """S3CopyObjectOperator S3CreateBucketOperator S3DeleteBucketOperator
            S3DeleteObjectsOperator S3ListOperator""": """
            providers.amazon.aws.operators.s3_bucket
            providers.amazon.aws.operators.s3_copy_object
            providers.amazon.aws.operators.s3_delete_objects
            providers.amazon.aws.operators.s3_list""",
    },
    "airflow.providers.amazon.aws.operators.sagemaker": {
        "SageMakerEndpointOperator SageMakerTrainingOperator": """
            providers.amazon.aws.operators.sagemaker_endpoint
            providers.amazon.aws.operators.sagemaker_training""",
    },
    "airflow.providers.amazon.aws.sensors.emr": {
        "EmrJobFlowSensor EmrStepSensor": """providers.amazon.aws.sensors.emr_job_flow
            providers.amazon.aws.sensors.emr_step""",
    },
    "airflow.providers.amazon.aws.sensors.glue": {
        "AwsGlueJobSensor=GlueJobSensor": "providers.amazon.aws.sensors.glue",
    },
    "airflow.providers.amazon.aws.sensors.s3": {
        "S3KeySensor": "operators.sensors providers.amazon.aws.sensors.s3_key",
    },
    "airflow.providers.cncf.kubernetes.k8s_model": {
        "K8SModel append_to_pod": "kubernetes.k8s_model",
    },
    "airflow.providers.cncf.kubernetes.kube_client": {"get_kube_client": "kubernetes.kube_client"},
    # Where an old release has it. Airflow's own old paths lead to the newer module.
    "airflow.providers.cncf.kubernetes.operators.kubernetes_pod": {
        "KubernetesPodOperator": "providers.cncf.kubernetes.operators.pod",
    },
    "airflow.providers.cncf.kubernetes.operators.pod": {
        "KubernetesPodOperator": "providers.cncf.kubernetes.operators.kubernetes_pod",
    },
    "airflow.providers.cncf.kubernetes.pod_generator": {
        """PodGenerator datetime_to_label_safe_datestring extend_object_field
            label_safe_datestring_to_datetime make_safe_label_value merge_objects""": """
            kubernetes.pod_generator""",
    },
    "airflow.providers.cncf.kubernetes.secret": {
        "Secret": "contrib.kubernetes.secret kubernetes.secret",
    },
    "airflow.providers.common.sql.hooks.sql": {"DbApiHook": "hooks.dbapi hooks.dbapi_hook"},
    "airflow.providers.common.sql.operators.generic_transfer": {
        "GenericTransfer": "operators.generic_transfer",
    },
    "airflow.providers.common.sql.sensors.sql": {"SqlSensor": "operators.sensors"},
    "airflow.providers.http.hooks.http": {"HttpHook": "hooks"},
    "airflow.providers.http.sensors.http": {"HttpSensor": "operators.sensors"},
    "airflow.providers.mysql.hooks.mysql": {"MySqlHook": "hooks"},
    "airflow.providers.postgres.hooks.postgres": {"PostgresHook": "hooks"},
    "airflow.providers.slack.notifications.slack": {
        "SlackNotifier send_slack_notification": "providers.slack.notifications.slack_notifier",
    },
    "asyncflow.compat.providers": {
        "ProvidersManager ProvidersManagerTaskRuntime=ProvidersManager": """providers_manager
            sdk.providers_manager_runtime""",
        "import_string": "sdk._shared.module_loading sdk.module_loading utils.module_loading",
    },
    "asyncflow.compat.standins.dropped": {
        "JdbcOperator": "providers.jdbc.operators.jdbc",
        "MsSqlOperator": "providers.microsoft.mssql.operators.mssql",
        "MySqlOperator": "providers.mysql.operators.mysql",
        "OracleOperator": "providers.oracle.operators.oracle",
        "PostgresOperator": "providers.postgres.operators.postgres",
        "RedshiftSQLOperator": "providers.amazon.aws.operators.redshift_sql",
        "SimpleHttpOperator": "providers.http.operators.http",
        "SnowflakeOperator": "providers.snowflake.operators.snowflake",
        "SqliteOperator": "providers.sqlite.operators.sqlite",
        "TrinoOperator": "providers.trino.operators.trino",
        "VerticaOperator": "providers.vertica.operators.vertica",
    },
}

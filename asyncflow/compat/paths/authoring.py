"""DAGs, groups, edges, params and decorators."""

TABLE = {
    "asyncflow.compat.standins.aliases": {
        "Chainable ScheduleInterval": "models.baseoperator",
        "DagStateChangeCallback=ContextCallback ScheduleArg ScheduleInterval": """models.dag
            sdk.definitions.dag""",
        "Delta": "sdk.definitions.timetables.interval timetables.interval",
        "SLAMissCallback ScheduleIntervalArg=ScheduleInterval": "models.dag",
        "TaskPostExecuteHook=ResultCallback TaskPreExecuteHook=ContextCallback": """
            models.baseoperator""",
        "TaskStateChangeCallback=ContextCallback": """models.abstractoperator
            sdk.definitions._internal.abstractoperator""",
    },
    "asyncflow.compat.standins.dags": {
        "DAG=Airflow2DAG": ". models models.dag",
        "DAG=Airflow3DAG": "sdk sdk.definitions.dag",
        "DagContext get_last_dagrun": "models.dag",
        "TaskGroupContext": "utils.task_group",
        "dag=airflow2_dag": "decorators models.dag",
        "dag=airflow3_dag": "sdk sdk.definitions.dag sdk.definitions.decorators",
    },
    "asyncflow.compat.standins.decorating": {
        "DecoratedOperator get_unique_task_id task_decorator_factory": """decorators.base
            sdk.bases.decorator""",
        "remove_task_decorator": "sdk.definitions._internal.decorators utils.decorators",
        "write_python_script": "providers.standard.utils.python_virtualenv utils.python_virtualenv",
    },
    "asyncflow.core.rules": {"TriggerRule": "sdk task.trigger_rule utils.trigger_rule"},
    "asyncflow.graph.edges": {
        "DAGNode=Linkable DependencyMixin=Linkable TaskMixin=Linkable": "models.taskmixin",
        "EdgeModifier=Label Label": "sdk sdk.definitions.edges utils.edgemodifier",
        "chain chain_linear cross_downstream": """models.baseoperator sdk sdk.bases.operator
            utils.helpers""",
    },
    "asyncflow.graph.group": {"TaskGroup": "sdk sdk.definitions.taskgroup utils.task_group"},
    "asyncflow.graph.group_decorator": {
        "task_group": """decorators decorators.task_group sdk sdk.definitions.decorators
            sdk.definitions.decorators.task_group""",
    },
    "asyncflow.graph.outputs": {
        "PlainXComArg=XComArg": "models.xcom_arg sdk.definitions.xcom_arg",
        "XCOM_RETURN_KEY=RETURN_KEY": "models.xcom utils.xcom",
        "XComArg": ". models.xcom_arg sdk sdk.definitions.xcom_arg",
    },
    "asyncflow.graph.params": {
        "NOTSET": "sdk.definitions._internal.types utils.types",
        "DagParam Param ParamsDict": "models models.param sdk sdk.definitions.param",
    },
    "asyncflow.graph.placeholders": {"literal": "sdk sdk.definitions.template utils.template"},
    "asyncflow.graph.retry_policy": {
        "ExceptionRetryPolicy RetryAction RetryDecision RetryPolicy RetryRule": """sdk
            sdk.definitions.retry_policy""",
    },
    "asyncflow.graph.weights": {"WeightRule": "sdk task.weight_rule utils.weight_rule"},
    "asyncflow.operators.conditions": {
        "run_if skip_if": "decorators.condition sdk.definitions.decorators.condition",
    },
    "asyncflow.operators.decorators": {
        "Task=TaskFactory _TaskDecorator=TaskFactory": "decorators.base sdk.bases.decorator",
        "TaskDecorator": "decorators decorators.base sdk.bases.decorator",
        "python_task=task": "decorators.python providers.standard.decorators.python",
        "result": "sdk",
        "setup teardown": "decorators sdk sdk.definitions.decorators",
        "task": """decorators operators.python operators.python_operator
            providers.standard.operators.python sdk sdk.definitions.decorators""",
    },
}

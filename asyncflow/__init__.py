"""asyncflow: Airflow's way of writing workflows, as a library that you can await.

Each name is imported on first use, so a program pays only for what it needs.
Type checkers read the same list in `__init__.pyi`.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "compat.checking": "check_dags",
    "compat.loader": "Dags load_dags",
    "compat.serving": "DagFolder",
    "core.errors": """AirflowException AirflowFailException AirflowSkipException AirflowTaskTimeout
        AsyncflowError DagLoadError DagWarning DefinitionError EngineClosed FellBehind NoResult
        AirflowSensorTimeout ParamValidationError RunNotFound StoreError InputError QueueFull
        RunConflict SignalTooLate WorkerDied BackfillStuck DagNotFound TaskNotFound
        CallFailed""",
    "core.events": "Event",
    "core.outcomes": "Outcome",
    "core.rules": "TriggerRule",
    "core.states": "DagRunState DagRunType TaskInstanceState",
    "engine.api.blocking": "run",
    "engine.api.blocking_client": "Client",
    "engine.api.client": "AsyncClient",
    "engine.api.tracing": "trace_runs",
    "engine.api.engine": "Engine",
    "engine.api.run": "Run",
    "graph.assets": "Asset AssetAlias AssetAll AssetAny AssetWatcher Metadata",
    "graph.cache": "Cache",
    "graph.dag": "DAG dag",
    "graph.edges": "Label chain chain_linear cross_downstream",
    "graph.group": "TaskGroup",
    "graph.group_decorator": "task_group",
    "graph.limit": "Limit",
    "graph.outputs": "XComArg",
    "graph.params": "Param",
    "graph.placeholders": "literal",
    "graph.retry_policy": "ExceptionRetryPolicy RetryAction RetryDecision RetryPolicy RetryRule",
    "graph.periodic": """CronDataIntervalTimetable CronTriggerTimetable DeltaDataIntervalTimetable
        DeltaTriggerTimetable MultipleCronTriggerTimetable""",
    "graph.schedules": "AssetOrTimeSchedule EventsTimetable",
    "graph.timetables": "DagRunInfo DataInterval TimeRestriction Timetable",
    "graph.weights": "WeightRule",
    "operators.assets": "asset",
    "operators.base": "BaseAsyncOperator BaseOperator EmptyOperator",
    "operators.bash": "BashOperator",
    "operators.branch": "BaseBranchOperator SkipMixin",
    "operators.decorators": "result setup task teardown",
    "operators.email": "EmailOperator",
    "operators.external_task": "ExternalTaskMarker ExternalTaskSensor",
    "operators.hitl": "ApprovalOperator HITLBranchOperator HITLEntryOperator HITLOperator",
    "operators.isolated.operators": """BranchExternalPythonOperator BranchPythonVirtualenvOperator
        ExternalPythonOperator PythonVirtualenvOperator""",
    "operators.other_dags": "SubDagOperator TriggerDagRunOperator",
    "operators.python": "BranchPythonOperator PythonOperator ShortCircuitOperator",
    "operators.sensors": "BaseSensorOperator BashSensor FileSensor PokeReturnValue PythonSensor",
    "operators.signals": "wait_for_signal",
    "operators.temporal": """BranchDateTimeOperator BranchDayOfWeekOperator DateTimeSensor
        DateTimeTrigger DayOfWeekSensor LatestOnlyOperator TimeDeltaSensor TimeDeltaTrigger
        TimeSensor WaitSensor WeekDay""",
    "runtime.connections": "Connection",
    "runtime.context": "Context get_current_context",
    "runtime.mail": "send_email send_email_async",
    "runtime.object_storage": "ObjectStoragePath",
    "runtime.questions": "InvalidAnswer Question",
    "runtime.secrets": "mask_secret",
    "runtime.signatures": "Resource",
    "runtime.task_instance": "TaskInstance",
    "runtime.variables": "Variable",
    "runtime.waiting": "BaseTrigger TriggerEvent",
    "scheduler.backfill": "backfill",
    "scheduler.scheduler": "Scheduler",
    "store.codec": "register_type",
    "store.store": "Setting Store",
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name == "web":
        return import_module("asyncflow.web")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'asyncflow' has no attribute {name!r}", name=name)
    value = globals()[name] = getattr(import_module(f"asyncflow.{_HOME_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__

"""The examples that are loaded but never run, and those that differ on purpose."""

_REASONS = {
    "calls an outside service": "example_dag_decorator example_retry_policy tutorial_objectstorage",
    "picks branches by chance": "example_branch_operator example_branch_python_operator_decorator",
    "goes by the wall clock": """example_branch_datetime_operator example_branch_datetime_operator_2
        example_weekday_branch_operator example_sensors""",
    "waits for a person": "example_hitl_operator example_hitl_request_input",
    "waits for another DAG's run, which `dag.test()` does not make": """example_external_task
        example_external_task_marker_child example_subdag_operator""",
}
LEFT_OUT = {dag_id: reason for reason, ids in _REASONS.items() for dag_id in ids.split()}

DELIBERATE = {
    "example_task_state_store_async": "Airflow's task state lacks the `aget` that this calls",
    "read_asset_event": "Airflow refuses its inlet, whose URI another example gives another name",
}
"""Each fails on Airflow 3 and succeeds here. Any other outcome is a difference like any other."""

"""A program that uses Airflow 2's official client. It takes a server's address and a password."""

import sys
import time

from airflow_client.client import ApiClient, ApiException, Configuration, apis, models

url, password = sys.argv[1:]
client = ApiClient(Configuration(host=f"{url}/api/v1", username="ann", password=password))
dags, runs = apis.DAGApi(client), apis.DAGRunApi(client)
tasks, variables = apis.TaskInstanceApi(client), apis.VariableApi(client)


def status_of(call, *args):
    try:
        call(*args)
    except ApiException as error:
        return error.status


def end_of(dag_id):
    while (state := runs.get_dag_run(dag_id, "r").state.value) in ("queued", "running"):
        time.sleep(0.05)
    return state


assert apis.MonitoringApi(client).get_health().scheduler.status.value == "healthy"
assert apis.MonitoringApi(client).get_version().version.startswith("2.")
assert [dag.dag_id for dag in dags.get_dags().dags] == ["flaky", "nightly", "orders", "weekly"]
assert dags.get_dags(tags=["fragile", "sales"], limit=1).total_entries == 2
assert not dags.patch_dag(
    "weekly", models.DAG(is_paused=False), update_mask=["is_paused"]
).is_paused
assert status_of(dags.get_dag, "nope") == 404

start = models.DAGRun(dag_run_id="r", conf={"count": 3})
assert runs.post_dag_run("orders", start).conf == {"count": 3}
assert status_of(runs.post_dag_run, "orders", start) == 409
runs.post_dag_run("flaky", models.DAGRun(dag_run_id="r"))
assert (end_of("orders"), end_of("flaky")) == ("success", "failed")
assert runs.get_dag_runs("~", state=["failed"], order_by="-start_date").total_entries == 1
assert runs.get_dag_runs_batch(models.ListDagRunsForm(dag_ids=["orders"])).total_entries == 1

assert len(tasks.get_task_instances("orders", "r").task_instances) == 3
assert tasks.get_task_instance("flaky", "r", "last").state.value == "upstream_failed"
assert tasks.get_mapped_task_instance("orders", "r", "double", 1).map_index == 1
assert tasks.get_mapped_task_instances("orders", "r", "double").total_entries == 2
assert (
    tasks.get_task_instances_batch(models.ListTaskInstanceForm(dag_ids=["flaky"])).total_entries
    == 3
)
assert "reading the orders" in tasks.get_log("orders", "r", "extract", 1).content
xcoms = apis.XComApi(client)
assert xcoms.get_xcom_entries("orders", "r", "extract").total_entries == 2
assert xcoms.get_xcom_entry("orders", "r", "extract", "source").value == "shop"

clearing = models.ClearTaskInstances(dry_run=False, dag_run_id="r", reset_dag_runs=True)
assert len(dags.post_clear_task_instances("flaky", clearing).task_instances) == 2
assert end_of("flaky") == "success"

variables.post_variables(models.Variable(key="city", value="Busan", description="Where"))
variables.patch_variable("city", models.Variable(key="city", value="Seoul"))
assert variables.get_variable("city").description == "Where"
assert [each.key for each in variables.get_variables().variables] == ["city"]
variables.delete_variable("city")
assert status_of(variables.get_variable, "city") == 404
assert status_of(apis.PoolApi(client).get_pools) == 501
print("done")

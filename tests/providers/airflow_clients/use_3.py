"""A program that uses Airflow 3's official client. It takes a server's address and a password."""

import json
import sys
import time

import airflow_client.client as af
import urllib3

url, password = sys.argv[1:]
reply = urllib3.request("POST", f"{url}/auth/token", json={"username": "ann", "password": password})
client = af.ApiClient(af.Configuration(host=url, access_token=reply.json()["access_token"]))
dags, runs = af.DAGApi(client), af.DagRunApi(client)
tasks, variables = af.TaskInstanceApi(client), af.VariableApi(client)


def status_of(call, *args):
    try:
        call(*args)
    except af.ApiException as error:
        return error.status


def end_of(dag_id):
    while (state := runs.get_dag_run(dag_id, "r").state) in ("queued", "running"):
        time.sleep(0.05)
    return state


assert af.MonitorApi(client).get_health().scheduler.status == "healthy"
assert af.VersionApi(client).get_version().version.startswith("3.")
assert [dag.dag_id for dag in dags.get_dags().dags] == ["flaky", "nightly", "orders", "weekly"]
assert dags.get_dags(tags=["fragile", "sales"], limit=1).total_entries == 2
assert not dags.patch_dag("weekly", af.DAGPatchBody(is_paused=False), ["is_paused"]).is_paused
assert status_of(dags.get_dag, "nope") == 404

start = af.TriggerDAGRunPostBody(dag_run_id="r", logical_date=None, conf={"count": 3})
assert runs.trigger_dag_run("orders", start).conf == {"count": 3}
assert status_of(runs.trigger_dag_run, "orders", start) == 409
runs.trigger_dag_run("flaky", af.TriggerDAGRunPostBody(dag_run_id="r", logical_date=None))
assert (end_of("orders"), end_of("flaky")) == ("success", "failed")
waited = runs.wait_dag_run_until_finished_without_preload_content("orders", "r", 1, ["double"])
assert json.loads(waited.read()) == {"state": "success", "results": {"double": [2, 4]}}
assert runs.get_dag_runs("~", state=["failed"], order_by=["-run_after"]).total_entries == 1
assert runs.get_list_dag_runs_batch("~", af.DAGRunsBatchBody(dag_ids=["orders"])).total_entries == 1

assert len(tasks.get_task_instances("orders", "r").task_instances) == 3
assert tasks.get_task_instance("flaky", "r", "last").state == "upstream_failed"
assert tasks.get_mapped_task_instance("orders", "r", "double", 1).map_index == 1
assert tasks.get_mapped_task_instances("orders", "r", "double").total_entries == 2
batch = af.TaskInstancesBatchBody(dag_ids=["flaky"])
assert tasks.get_task_instances_batch("~", "~", batch).total_entries == 3
assert "reading the orders" in tasks.get_log("orders", "r", "extract", 1).to_json()
xcoms = af.XComApi(client)
assert xcoms.get_xcom_entries("orders", "r", "extract").total_entries == 2
entry = xcoms.get_xcom_entry_without_preload_content("orders", "extract", "r", "source")
assert json.loads(entry.read())["value"] == "shop"
assert xcoms.get_xcom_entry("orders", "extract", "r", "return_value").to_dict()["value"]["ok"]

clearing = af.ClearTaskInstancesBody(dry_run=False, dag_run_id="r")
assert tasks.post_clear_task_instances("flaky", clearing).total_entries == 2
assert end_of("flaky") == "success"
# The client cannot parse this reply, from Airflow itself either.
dry = runs.clear_dag_run_without_preload_content("flaky", "r", af.DAGRunClearBody())
assert json.loads(dry.read())["total_entries"] == 3
assert runs.clear_dag_run("flaky", "r", af.DAGRunClearBody(dry_run=False)).to_dict()["dag_id"]
assert end_of("flaky") == "success"

variables.post_variable(af.VariableBody(key="city", value="Busan", description="Where"))
variables.patch_variable("city", af.VariableBody(key="city", value="Seoul"))
assert variables.get_variable("city").description == "Where"
assert [each.key for each in variables.get_variables().variables] == ["city"]
variables.delete_variable("city")
assert status_of(variables.get_variable, "city") == 404
assert status_of(af.PoolApi(client).get_pools) == 501
print("done")

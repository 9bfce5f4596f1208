"""`runs profile` and `bench`."""

import asyncio
import json
from itertools import pairwise

import pytest

from asyncflow import DAG, task
from tests.support import ROOT, command, run_once, virtually


def test_a_profile_has_the_critical_path_and_where_each_task_s_time_went(monkeypatch):
    @task(retries=1, retry_delay=7)
    async def work(seconds, ti):
        await asyncio.sleep(seconds)
        assert ti.task_id != "flaky" or ti.try_number > 1

    with DAG("timed", pools={"one": 1}) as dag:
        wide = work.override(task_id="wide", pool="one").expand(seconds=[2, 3])
        first = work.override(task_id="first")(1)
        first >> [wide, work.override(task_id="short")(1)] >> work.override(task_id="flaky")(4)

    async def main():
        loop = asyncio.get_running_loop()
        for clock in ("time", "monotonic"):
            monkeypatch.setattr(f"asyncflow.engine.state.bus.{clock}", lambda: 1 + loop.time())
        monkeypatch.setattr("asyncflow.engine.state.shared.time_ns", lambda: 10**9)
        return (await run_once(dag)).profile()

    profile = virtually(main())
    phases = "upstreams", "slot", "engine", "code", "waiting"
    assert {line.name: [line.seconds(p) for p in phases] for line in profile.critical_path} == {
        "first": [0, 0, 0, 1, 0],
        "wide[0]": [1, 0, 0, 2, 0],  # It had the slot for which the next waited.
        "wide[1]": [1, 2, 0, 3, 0],
        "flaky": [6, 0, 0, 8, 7],
    }
    slices = [event for event in profile.trace()["traceEvents"] if "state" in event.get("args", {})]
    assert len(slices) == 5
    for lane in {event["tid"] for event in slices}:
        in_lane = (event for event in slices if event["tid"] == lane)
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(in_lane))


def test_the_profile_of_a_stored_run(tmp_path):
    command("run", ROOT / "dags" / "plain_airflow.py")
    trace = tmp_path / "trace.json"
    found = json.loads(
        command("runs", "profile", "plain_airflow", "--json", "--trace", trace).stdout
    )
    assert (found["critical_path"][0], found["critical_path"][-1]) == ("count_rows", "done")
    assert all(each["engine"] > 0 for each in found["tasks"] if each["state"] == "success")
    assert {"count_rows", "code"} < {
        e["name"] for e in json.loads(trace.read_text())["traceEvents"]
    }
    assert "On its critical path" in command("runs", "profile", "plain_airflow").stdout


@pytest.mark.parametrize(
    ("shape", "kind", "store", "hops"),
    [("chain", "async", "memory", 4), ("fan", "bash", "memory", 6), ("runs", "def", "sqlite", 15)],
)
def test_bench(shape, kind, store, hops, tmp_path):
    words = "bench", "--shape", shape, "--kind", kind, "--store", store, "--size", 5, "--repeat", 2
    found = json.loads(command(*words, "--json", cwd=tmp_path).stdout)
    assert sum(each["hops"] for each in found["histogram"]) == 2 * hops
    assert found["hop_p50_us"] <= found["hop_p99_us"] <= found["histogram"][-1]["up_to_us"]
    assert not list(tmp_path.glob(".bench-*"))

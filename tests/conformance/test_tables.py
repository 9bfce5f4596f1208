"""The truth tables that were recorded from Airflow hold in a running engine."""

import asyncio
import csv
import json
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import airflow
import airflow.sdk
import pytest

from asyncflow import DAG, AirflowSkipException, Engine, PythonOperator, load_dags, task
from asyncflow.core import rules
from asyncflow.core.rules import Role
from tests.conformance.tables.graph_dags import dag_source
from tests.support import run_once, virtually

TABLES = Path(__file__).parent / "tables"
STATES = ["unfinished", "success", "failed", "upstream_failed", "skipped"]


def rows(name):
    return list(csv.DictReader((TABLES / name).read_text().splitlines()))


async def act(state):
    if state == "unfinished":
        await asyncio.sleep(100)
    elif state == "failed":
        raise ValueError
    elif state == "skipped":
        raise AirflowSkipException


def ending_as(state, name):
    made = PythonOperator(task_id=name, python_callable=act, op_args=[state])
    if state == "upstream_failed":
        ending_as("failed", f"above_{name}") >> made
    return made


async def decision(dag):
    """What has become of the task `judged` once all that can end soon has ended."""
    async with Engine() as engine:
        run = await engine.start(dag)
        await asyncio.sleep(1)
        record = run.get_task_instance("judged")
        found = {None: "wait", "success": "run"}.get(record.state, record.state), record.reason
        await run.cancel()
        return found


@pytest.mark.parametrize("rule", sorted({row["rule"] for row in rows("trigger_rules.csv")}))
def test_trigger_rules(rule):
    async def main():
        for row in (row for row in rows("trigger_rules.csv") if row["rule"] == rule):
            states = [state for state in STATES for _ in range(int(row[state]))]
            with DAG("rule") as dag:
                above = [ending_as(state, f"up{n}") for n, state in enumerate(states)]
                above >> PythonOperator(
                    task_id="judged", python_callable=act, op_args=["success"], trigger_rule=rule
                )
            found, reason = await decision(dag)
            assert reason
            if (
                rule == "all_success"
                and row["airflow_3.3.2"] == "skipped"
                and "unfinished" in states
            ):
                assert found == "wait", row
                assert "a failure beats a skip" in reason
            else:
                assert found == row["airflow_3.3.2"], row
                assert row["airflow_2.11.2"] in (found, "")

    virtually(main())


async def test_graphs(tmp_path, engine):
    graphs = json.loads((TABLES / "graphs.json").read_text())
    (tmp_path / "graphs.py").write_text(dag_source(graphs))
    dags = load_dags(tmp_path / "graphs.py")
    runs = await asyncio.gather(*(engine.run(dags[graph["dag_id"]]) for graph in graphs))
    assert len(runs) == 100
    for graph, run in zip(graphs, runs, strict=True):
        assert (run.state, run.states) == (graph["state"], graph["states"]), graph["dag_id"]


@task
async def interval(data_interval_start, data_interval_end):
    return [data_interval_start.isoformat(), data_interval_end.isoformat()]


async def manual_interval(dag_class, schedule, zone, logical_date):
    with dag_class(
        "manual", schedule=schedule, start_date=datetime(2015, 1, 1, tzinfo=ZoneInfo(zone))
    ) as dag:
        interval()
    return (await run_once(dag, logical_date=logical_date)).result("interval")


@pytest.mark.parametrize("row", json.loads((TABLES / "manual_intervals.json").read_text()))
async def test_manual_intervals(row):
    dag_class = airflow.DAG if row["airflow"].startswith("2") else airflow.sdk.DAG
    schedule = (
        timedelta(**row["schedule"]) if isinstance(row["schedule"], dict) else row["schedule"]
    )
    found = await manual_interval(dag_class, schedule, row["timezone"], row["logical_date"])
    assert found == [row["data_interval_start"], row["data_interval_end"]]


@pytest.mark.parametrize(
    ("cron", "zone", "at", "start", "end"),
    [
        (
            "0 2 * * *",
            "America/New_York",
            "2024-03-10T07:30",
            "2024-03-09T07:00",
            "2024-03-10T07:00",
        ),
        (
            "30 2 * * *",
            "America/New_York",
            "2024-03-10T07:15",
            "2024-03-08T07:30",
            "2024-03-09T07:30",
        ),
        (
            "30 1 * * *",
            "America/New_York",
            "2024-11-03T06:00",
            "2024-11-01T05:30",
            "2024-11-02T05:30",
        ),
        (
            "30 1 * * *",
            "America/New_York",
            "2024-11-03T06:30",
            "2024-11-02T05:30",
            "2024-11-03T06:30",
        ),
        (
            "30 * * * *",
            "Europe/Helsinki",
            "2017-10-29T01:40",
            "2017-10-29T00:30",
            "2017-10-29T01:30",
        ),
        (
            "30 * * * *",
            "Europe/Helsinki",
            "2017-10-29T01:10",
            "2017-10-28T23:30",
            "2017-10-29T00:30",
        ),
    ],
)
async def test_intervals_across_daylight_saving(cron, zone, at, start, end):
    found = await manual_interval(airflow.DAG, cron, zone, at)
    assert found == [f"{start}:00+00:00", f"{end}:00+00:00"]


def test_teardowns():
    async def main():
        for row in rows("teardown.csv"):
            with DAG("teardown") as dag:
                setups = [ending_as(s, f"setup{n}") for n, s in enumerate(row["setups"].split())]
                others = [ending_as(s, f"other{n}") for n, s in enumerate(row["others"].split())]
                others >> ending_as("success", "judged").as_teardown(setups=setups)
            found, _ = await decision(dag)
            assert found == row["airflow_3.3.2"], row

    virtually(main())


@pytest.mark.parametrize("row", rows("setup_scope.csv"), ids=lambda row: " ".join(row.values()))
def test_setup_scope(row):
    """Most rows hold states that no run could bring about, so this asks the rule itself."""

    def bits(role, name):
        return role.shifted(rules.BIT.get(row[name], rules.UNFINISHED))

    if row["task"] == "last":
        rule, tally = "all_success", bits(Role.UPSTREAM, "inner") | bits(Role.SETUP, "setup")
    else:
        rule, tally = (
            "all_done_setup_success",
            bits(Role.UPSTREAM, "last") | bits(Role.AWAITED, "inner"),
        )
        tally |= bits(Role.UPSTREAM, "setup") | bits(Role.SETUP, "setup")
    verdict = rules.decide(rules.TriggerRule(rule), tally)
    assert ({"running": "run"}.get(verdict.state, verdict.state) if verdict else "wait") == row[
        "airflow_3.3.2"
    ]

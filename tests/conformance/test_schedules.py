"""The recorded schedule tables."""

import json
import time
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

import asyncflow.compat
from asyncflow import DefinitionError
from asyncflow.scheduler.backfill import runs_between

asyncflow.compat.install()
TABLES = Path(__file__).parent / "tables"
SCHEDULES = json.loads((TABLES / "schedules.json").read_text())


def dag_of(row, catchup):
    import airflow.sdk

    zone, schedule = ZoneInfo(row["timezone"]), row["schedule"]
    names = (name for name in ("start_date", "end_date") if row.get(name))
    dates = {name: datetime.fromisoformat(row[name]).astimezone(zone) for name in names}
    schedule = timedelta(**schedule) if isinstance(schedule, dict) else schedule
    kind = airflow.DAG if row["airflow"].startswith("2") else airflow.sdk.DAG
    return kind("recorded", schedule=schedule, catchup=catchup, **dates)


def fields(run):
    names = "logical_date", "data_interval_start", "data_interval_end", "run_after"
    dates = run.logical_date, *run.data_interval, run.run_after
    return {name: date.isoformat() for name, date in zip(names, dates, strict=True)}


def name(row):
    return f"{row['airflow']}-{row['id']}"


@pytest.mark.parametrize("row", [row for row in SCHEDULES if not row.get("suspect")], ids=name)
def test_catching_up(row):
    runs = runs_between(dag_of(row, True), row["from"], row["to"])
    assert list(map(fields, runs)) == row["runs"]


SENSIBLE = {
    "lord_howe_spring_hourly":
        "04T12:30 04T13:30 04T14:30 04T15:30 04T16:00 04T17:00 04T18:00 04T19:00",
    "lord_howe_autumn_hourly": "05T12:00 05T13:00 05T14:00 05T15:30 05T16:30 05T17:30 05T18:30",
    "new_york_spring_hourly_on_weekdays":
        "08T02:00 08T03:00 08T04:00 10T04:00 10T05:00 10T06:00 10T07:00",
    "new_york_autumn_hourly_on_weekdays":
        "01T01:00 01T02:00 01T03:00 03T05:00 03T06:00 03T07:00 03T08:00",
    "new_york_spring_two_in_missing_hour": "08T07:15 08T07:45 09T07:15 09T07:45 10T06:15 10T06:45",
}  # fmt: skip


@pytest.mark.parametrize("row", [row for row in SCHEDULES if row.get("suspect")], ids=name)
def test_where_airflow_loses_or_adds_a_run(row):
    runs = list(runs_between(dag_of(row, True), row["from"], row["to"]))
    assert " ".join(f"{run.logical_date:%dT%H:%M}" for run in runs) == SENSIBLE[row["id"]]
    if row["airflow"].startswith("2"):
        assert all(a.data_interval.end == b.logical_date for a, b in pairwise(runs))


@pytest.mark.parametrize("row", json.loads((TABLES / "first_runs.json").read_text()))
def test_first_runs(row, monkeypatch):
    monkeypatch.setattr(time, "time", datetime.fromisoformat(row["now"]).timestamp)
    run = dag_of(row, False).next_dagrun_info()
    assert (run and fields(run)) == row["run"]


def test_an_airflow_2_schedule_needs_a_start_date(monkeypatch):
    monkeypatch.setenv("ASYNCFLOW_AIRFLOW_VERSION", "2")
    with pytest.raises(DefinitionError, match="needs a start_date"):
        dag_of({"airflow": "2", "schedule": "@daily", "timezone": "UTC"}, False)

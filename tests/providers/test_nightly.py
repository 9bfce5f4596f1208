"""examples/nightly, through the command, as its README goes."""

import json
import mailbox
import shutil
import subprocess
from decimal import Decimal

import psycopg
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox

from benchmarks.peers.processes import LOOPBACK, free_port
from tests.support import COMMAND, ROOT, command

BAD_RUN = "backfill__2024-01-17T02:00:00+00:00"


@pytest.fixture
def inbox(tmp_path, monkeypatch):
    server = Controller(Mailbox(tmp_path / "mail"), LOOPBACK, free_port(), server_hostname=LOOPBACK)
    for name, value in {"HOST": LOOPBACK, "PORT": server.port, "STARTTLS": False}.items():
        monkeypatch.setenv(f"AIRFLOW__SMTP__SMTP_{name}", str(value))
    server.start()
    yield mailbox.Maildir(tmp_path / "mail")
    server.stop()


@pytest.fixture
def asyncflow(tmp_path):
    """Runs the command in a copy of the example, and gives its JSON."""
    shutil.copytree(ROOT / "examples" / "nightly", tmp_path, dirs_exist_ok=True)
    subprocess.run(["sh", "make_orders.sh", "orders"], cwd=tmp_path, check=True)

    def run(*arguments, code=0):
        done = command(*arguments, "--json", cwd=tmp_path)
        assert done.returncode == code, done.stdout + done.stderr
        return json.loads(done.stdout)

    return run


def totals(database):
    with psycopg.connect(database) as db:
        return {day.day: total for day, total in db.execute("TABLE daily_sales")}


def expected(days):
    return {day: Decimal("10.50") + day for day in days}


def mend(asyncflow, folder):
    (folder / "orders" / "2024-01-17.csv").write_text("id,amount\n1,10.50\n2,17\n")
    asyncflow("tasks", "clear", "nightly", "clean", "--downstream", "--run-id", BAD_RUN)


def test_a_month_whose_bad_day_is_mended(asyncflow, database, inbox, tmp_path):
    assert asyncflow("check", "dags")["findings"] == []
    asyncflow("connections", "set", "warehouse", database.replace("postgresql:", "postgres:"))
    asyncflow("variables", "set", "orders_folder", tmp_path / "orders")

    month = "--from", "2024-01-01", "--to", "2024-01-31"
    assert asyncflow("backfill", "dags", *month, code=1)["failed"] == [BAD_RUN]
    assert totals(database) == expected({*range(1, 32)} - {17})
    tasks = {
        task["task_id"]: task
        for task in asyncflow("runs", "show", "nightly", "2024-01-17")["tasks"]
    }
    assert (tasks["publish"]["state"], tasks["reject"]["state"]) == ("skipped", "failed")
    assert "negative amount: [2]" in tasks["reject"]["reason"]

    mend(asyncflow, tmp_path)
    assert asyncflow("runs", "resume", "nightly", BAD_RUN)["state"] == "success"
    assert totals(database) == expected(range(1, 32))
    (alert,) = inbox
    assert alert["To"] == "data-team@example.com"
    assert BAD_RUN.encode() in alert.get_payload(0).get_payload(decode=True)


def test_served_with_workers_and_postgresql(
    asyncflow, database, inbox, spawn, tmp_path, monkeypatch
):
    monkeypatch.setenv("ASYNCFLOW_STORE", database)
    monkeypatch.setenv("ASYNCFLOW_EXECUTOR", "process")
    monkeypatch.setenv("ASYNCFLOW_PROCESSES", "1")
    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", database)
    monkeypatch.setenv("AIRFLOW_VAR_ORDERS_FOLDER", str(tmp_path / "orders"))
    days = "--from", "2024-01-16T02:00", "--to", "2024-01-17T02:00"
    assert asyncflow("backfill", "dags", *days, code=1)["failed"] == [BAD_RUN]

    # The DAG stays paused, so today's date plays no part.
    daemon = spawn([*COMMAND, "serve", "dags", "--no-web"])
    mend(asyncflow, tmp_path)
    states = (event["state"] for event in map(json.loads, daemon.stdout) if event["event"] == "run")
    assert next(state for state in states if state in ("success", "failed")) == "success"
    daemon.terminate()
    assert daemon.wait() == 0
    assert totals(database) == expected([16, 17])
    assert len(inbox) == 1

"""Airflow 3: its scheduler, API server and LocalExecutor on PostgreSQL, tuned for latency."""

import asyncio
import os
import secrets
import subprocess
import sys
from time import perf_counter

import httpx
import psycopg2

from benchmarks.peers.adapters.base import start_server, wait_until_up
from benchmarks.peers.adapters.dag_file import DagFileAdapter
from benchmarks.peers.processes import LOOPBACK, free_port

POLL_SECONDS = 0.1
TUNING = {
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.01",  # The default of 1 s is most of a hop.
    "SCHEDULER__MAX_TIS_PER_QUERY": "0",
    "SCHEDULER__MAX_DAGRUNS_PER_LOOP_TO_SCHEDULE": "200",
    "CORE__PARALLELISM": "32",
    "CORE__MAX_ACTIVE_TASKS_PER_DAG": "1024",
    "CORE__MAX_ACTIVE_RUNS_PER_DAG": "1024",
    "LOGGING__LOGGING_LEVEL": "WARNING",
}


def configure(port, database):
    settings = TUNING | {
        "CORE__EXECUTOR": "LocalExecutor",
        "CORE__LOAD_EXAMPLES": "False",
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True",
        "CORE__EXECUTION_API_SERVER_URL": f"http://{LOOPBACK}:{port}/execution/",
        "API__HOST": LOOPBACK,
        "API__PORT": str(port),
        "API__BASE_URL": f"http://{LOOPBACK}:{port}",
        "API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "DATABASE__SQL_ALCHEMY_CONN": database.replace("://", "+psycopg2://"),
    }
    os.environ.update({f"AIRFLOW__{name}": value for name, value in settings.items()})
    os.environ["AIRFLOW_HOME"] = os.getcwd()


class Airflow(DagFileAdapter):
    packages = ("apache-airflow",)

    async def start(self, cases):
        await super().start(cases)
        port, database = free_port(), os.environ["POSTGRES_URL"]
        configure(port, database)
        for command in ("db", "migrate"), ("dags", "reserialize"):  # So no DAG processor runs.
            subprocess.run([sys.executable, "-m", "airflow", *command], check=True)
        api = f"http://{LOOPBACK}:{port}"
        await wait_until_up(
            f"{api}/auth/token",
            start_server("airflow", "api-server"),
            start_server("airflow", "scheduler", "--skip-serve-logs"),
        )
        client = httpx.AsyncClient(base_url=api, timeout=60, limits=httpx.Limits(max_connections=4))
        self.http = await self.exit_stack.enter_async_context(client)
        token = (await self.http.get("/auth/token")).json()["access_token"]
        self.http.headers["Authorization"] = f"Bearer {token}"
        self.db = psycopg2.connect(database)
        self.exit_stack.callback(self.db.close)
        self.db.autocommit = True
        self.states, self.polled_at = {}, 0.0

    def state_of(self, run_id):
        """One query serves all the waiting runs."""
        if perf_counter() - self.polled_at >= POLL_SECONDS:
            self.polled_at = perf_counter()
            with self.db.cursor() as cursor:
                cursor.execute("SELECT run_id, state FROM dag_run")
                self.states = dict(cursor.fetchall())
        return self.states.get(run_id)

    async def build(self, case):
        async def run(run_id):
            request = {"dag_run_id": run_id, "logical_date": None}
            response = await self.http.post(f"/api/v2/dags/{case.name}/dagRuns", json=request)
            response.raise_for_status()
            while (state := self.state_of(run_id)) != "success":
                if state == "failed":
                    raise RuntimeError("the run failed")
                await asyncio.sleep(POLL_SECONDS)

        return run


create = Airflow

"""DBOS: async steps. Configs: shipped and wal, which are on SQLite, and postgres."""

import asyncio
import os

import sqlalchemy
from dbos import DBOS, SetWorkflowID

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.orders import ORDER, TIMEOUT, async_real_body
from benchmarks.peers.service import STEPS
from benchmarks.peers.workloads import async_body, levels

PLANS = {}
"""By the case's name, so that no plan is stored as a workflow's input."""
SERVICE_STEPS = [DBOS.step()(step) for step in STEPS]


@DBOS.step()
async def no_op(run_id, name):
    await async_body(run_id, name)


@DBOS.workflow()
async def workflow(run_id, plan):
    for level in PLANS[plan]:
        if len(level) == 1:
            await no_op(run_id, level[0])
        else:
            await asyncio.gather(*(no_op(run_id, name) for name in level))


@DBOS.step(timeout_seconds=TIMEOUT)
async def real(run_id, name, order):
    return await async_real_body(run_id, name, order)


@DBOS.workflow()
async def real_workflow(run_id, plan):
    order = None
    for [name] in PLANS[plan]:
        order = await real(run_id, name, order)
    return order


@DBOS.workflow()
async def service_workflow(value):
    for step in SERVICE_STEPS:
        value = await step(value)
    return value


def runner(function, case):
    PLANS[case.name] = levels(case.graph())

    async def run(run_id):
        with SetWorkflowID(run_id):
            return await function(run_id, case.name)

    return run


def use_wal(connection, _record):
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


class Dbos(Adapter):
    packages = ("dbos",)

    async def start(self, cases):
        if self.config == "wal":
            sqlalchemy.event.listen(sqlalchemy.Engine, "connect", use_wal)
        sqlite = f"sqlite:///{os.getcwd()}/dbos.sqlite"
        url = os.environ["POSTGRES_URL"] if self.config == "postgres" else sqlite
        DBOS(
            config={
                "name": "bench",
                "system_database_url": url,
                "log_level": "ERROR",
                "enable_otlp": False,
                "run_admin_server": False,
            }
        )
        DBOS.launch()
        self.exit_stack.callback(DBOS.destroy)

    async def build(self, case):
        return runner(workflow, case)

    async def build_real(self, case):
        return runner(real_workflow, case)

    async def build_service(self):
        return lambda: service_workflow(ORDER)


create = Dbos

"""DBOS: async steps on SQLite. Configs: shipped, wal."""

import asyncio
import os

import sqlalchemy
from dbos import DBOS, SetWorkflowID

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.workloads import async_body, levels

PLANS = {}
"""By the case's name, so that no plan is stored as a workflow's input."""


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


def use_wal(connection, _record):
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")


class Dbos(Adapter):
    packages = ("dbos",)

    async def start(self, cases):
        if self.config == "wal":
            sqlalchemy.event.listen(sqlalchemy.Engine, "connect", use_wal)
        DBOS(
            config={
                "name": "bench",
                "system_database_url": f"sqlite:///{os.getcwd()}/dbos.sqlite",
                "log_level": "ERROR",
                "enable_otlp": False,
                "run_admin_server": False,
            }
        )
        DBOS.launch()
        self.exit_stack.callback(DBOS.destroy)

    async def build(self, case):
        PLANS[case.name] = levels(case.graph())

        async def run(run_id):
            with SetWorkflowID(run_id):
                await workflow(run_id, case.name)

        return run


create = Dbos

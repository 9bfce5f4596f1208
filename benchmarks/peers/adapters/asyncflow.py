"""Configs: memory, store, postgres, airflow-file, airflow-local."""

import os
from contextvars import ContextVar

from asyncflow import DAG, DagFolder, Engine, Scheduler, task
from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.adapters.dag_file import DagFileAdapter
from benchmarks.peers.orders import ORDER, TIMEOUT, Order, async_real_body
from benchmarks.peers.service import STEPS
from benchmarks.peers.workloads import async_body

current_run: ContextVar[str] = ContextVar("current_run")


@task
async def no_op(name):
    await async_body(current_run.get(), name)


@task(execution_timeout=TIMEOUT)
async def real(name, order):
    return await async_real_body(current_run.get(), name, order)


class Asyncflow(Adapter):
    packages = ("asyncflow",)

    async def start(self, cases):
        await super().start(cases)
        await self.open_engine()

    async def open_engine(self, **options):
        stores = {"memory": None, "postgres": os.environ.get("POSTGRES_URL")}
        engine = Engine(store=stores.get(self.config, "state.db"), **options)
        self.engine = await self.exit_stack.enter_async_context(engine)

    def define(self, case):
        with DAG(case.name) as dag:
            for name, upstreams in case.graph().items():
                output = no_op.override(task_id=name)(name)
                output.set_upstream([dag.get_task(upstream) for upstream in upstreams])
        return dag

    async def run(self, dag, run_id):
        current_run.set(run_id)
        ended = await self.engine.run(dag, run_id=run_id)
        if ended.state != "success":
            raise RuntimeError(f"the run ended as {ended.state}")
        return ended

    async def build(self, case):
        dag = self.define(case)

        async def run(run_id):
            await self.run(dag, run_id)

        return run

    async def build_real(self, case):
        names, order = list(case.graph()), None
        with DAG(case.name) as dag:
            for name in names:
                order = real.override(task_id=name)(name, order)

        async def run(run_id):
            return (await self.run(dag, run_id)).result(names[-1])

        return run

    async def build_service(self):
        with DAG("orders", input=Order) as dag:
            value = dag.input
            for step in STEPS:
                value = task(step)(value)
        await self.exit_stack.aclose()
        await self.open_engine(dags=[dag])  # As a service would, to resume what a crash left.

        async def serve():
            return (await self.engine.run(dag, input=ORDER)).result(STEPS[-1].__name__)

        return serve


class AsyncflowOnAirflowFile(Asyncflow, DagFileAdapter):
    async def open_engine(self):
        await super().open_engine(executor="local" if self.config == "airflow-local" else None)
        enter = self.exit_stack.enter_async_context
        self.scheduler = await enter(Scheduler(self.engine))
        await enter(DagFolder(self.scheduler, "dags"))

    def define(self, case):
        return self.scheduler.dags[case.name]


def create(config):
    return (AsyncflowOnAirflowFile if config.startswith("airflow") else Asyncflow)(config)

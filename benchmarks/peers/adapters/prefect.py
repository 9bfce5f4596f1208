"""Prefect 3: async tasks, awaited or gathered, with its server on PostgreSQL."""

import asyncio
import os
from time import perf_counter

import httpx

from benchmarks.peers.adapters.base import Adapter, start_server, wait_until_up
from benchmarks.peers.orders import TIMEOUT, async_real_body
from benchmarks.peers.processes import LOOPBACK, free_port
from benchmarks.peers.workloads import async_body, levels

COMPLETED = {"task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}}}


def configure(api, database):
    os.environ.update(
        PREFECT_HOME=os.getcwd(),
        PREFECT_API_URL=api,
        PREFECT_SERVER_DATABASE_CONNECTION_URL=database.replace("://", "+asyncpg://"),
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
        PREFECT_SERVER_UI_ENABLED="false",
        PREFECT_LOGGING_LEVEL="ERROR",
        PREFECT_LOGGING_TO_API_ENABLED="false",
    )


class Prefect(Adapter):
    packages = ("prefect",)
    tasks_run = 0

    async def start(self, cases):
        port = str(free_port())
        self.api = f"http://{LOOPBACK}:{port}/api"
        configure(self.api, os.environ["POSTGRES_URL"])
        server = start_server("prefect", "server", "start", "--host", LOOPBACK, "--port", port)
        await wait_until_up(f"{self.api}/health", server)
        self.http = await self.exit_stack.enter_async_context(httpx.AsyncClient(timeout=60))

    async def build(self, case):
        from prefect import flow, task  # It reads its settings on import.
        from prefect.cache_policies import NO_CACHE

        plan = levels(case.graph())

        @task(cache_policy=NO_CACHE, persist_result=False)
        async def no_op(run_id, name):
            await async_body(run_id, name)

        @flow(persist_result=False, validate_parameters=False)
        async def workflow(run_id):
            for level in plan:
                if len(level) == 1:
                    await no_op(run_id, level[0])
                else:
                    await asyncio.gather(*(no_op(run_id, name) for name in level))

        async def run(run_id):
            await workflow(run_id)

        return run

    async def build_real(self, case):
        from prefect import flow, task
        from prefect.cache_policies import NO_CACHE

        names = list(case.graph())

        @task(cache_policy=NO_CACHE, persist_result=False, timeout_seconds=TIMEOUT)
        async def real(run_id, name, order):
            return await async_real_body(run_id, name, order)

        @flow(persist_result=False, validate_parameters=False)
        async def real_workflow(run_id):
            order = None
            for name in names:
                order = await real(run_id, name, order)
            return order

        async def run(run_id):
            return await real_workflow(run_id)

        return run

    async def settle(self, case):
        """Task states reach the server late. Waiting keeps that work out of the next figure."""
        start = perf_counter()
        self.tasks_run += len(case.graph()) * case.runs
        while await self.tasks_recorded() < self.tasks_run:
            await asyncio.sleep(0.1)
        return {"recorded_after_s": perf_counter() - start}

    async def tasks_recorded(self):
        response = await self.http.post(f"{self.api}/task_runs/count", json=COMPLETED)
        return response.raise_for_status().json()


create = Prefect

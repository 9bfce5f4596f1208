"""Apache Hamilton: `AsyncDriver` on a generated module."""

import importlib
import os
import sys
from pathlib import Path

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.workloads import sinks

HEADER = """
import asyncio

from benchmarks.peers import orders
from benchmarks.peers.workloads import async_body as _async_body
"""
NODE = """
async def {name}(run_id: str{upstreams}) -> int:
    await _async_body(run_id, {name!r})
    return 0
"""
REAL_NODE = """
async def {name}(run_id: str{upstreams}) -> orders.Order:
    async with asyncio.timeout(orders.TIMEOUT):
        return await orders.async_real_body(run_id, {name!r}, {given})
"""


async def driver_of(case, template, result_type):
    from hamilton import async_driver, base  # It reads its settings on import.

    nodes = [
        template.format(
            name=name,
            upstreams="".join(f", {each}: {result_type}" for each in upstreams),
            given=upstreams[0] if upstreams else None,
        )
        for name, upstreams in case.graph().items()
    ]
    Path(f"{case.name}.py").write_text(HEADER + "".join(nodes))
    importlib.invalidate_caches()
    builder = async_driver.Builder().with_modules(importlib.import_module(case.name))
    return await builder.with_adapters(base.DictResult()).build()


class Hamilton(Adapter):
    packages = ("apache-hamilton",)

    async def start(self, cases):
        os.environ.update(HAMILTON_TELEMETRY_ENABLED="false", HAMILTON_AUTOLOAD_EXTENSIONS="0")
        sys.setrecursionlimit(100_000)  # It walks a chain recursively.
        sys.path.insert(0, os.getcwd())

    async def build(self, case):
        driver, wanted = await driver_of(case, NODE, "int"), sinks(case.graph())

        async def run(run_id):
            await driver.execute(wanted, inputs={"run_id": run_id})

        return run

    async def build_real(self, case):
        driver, last = await driver_of(case, REAL_NODE, "orders.Order"), list(case.graph())[-1]

        async def run(run_id):
            return (await driver.execute([last], inputs={"run_id": run_id}))[last]

        return run


create = Hamilton

"""Apache Hamilton: `AsyncDriver` on a generated module."""

import importlib
import os
import sys
from pathlib import Path

from benchmarks.peers.adapters.base import Adapter

HEADER = "from benchmarks.peers.workloads import async_body as _async_body\n"
NODE = """
async def {name}(run_id: str{upstreams}) -> int:
    await _async_body(run_id, {name!r})
    return 0
"""


class Hamilton(Adapter):
    packages = ("apache-hamilton",)

    async def start(self, cases):
        os.environ.update(HAMILTON_TELEMETRY_ENABLED="false", HAMILTON_AUTOLOAD_EXTENSIONS="0")
        sys.setrecursionlimit(100_000)  # It walks a chain recursively.
        sys.path.insert(0, os.getcwd())

    async def build(self, case):
        from hamilton import async_driver, base  # It reads its settings on import.

        graph = case.graph()
        nodes = [
            NODE.format(name=name, upstreams="".join(f", {each}: int" for each in upstreams))
            for name, upstreams in graph.items()
        ]
        Path(f"{case.name}.py").write_text(HEADER + "".join(nodes))
        importlib.invalidate_caches()
        builder = async_driver.Builder().with_modules(importlib.import_module(case.name))
        driver = await builder.with_adapters(base.DictResult()).build()
        last = list(graph)[-1]

        async def run(run_id):
            await driver.execute([last], inputs={"run_id": run_id})

        return run


create = Hamilton

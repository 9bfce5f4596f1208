"""The least that an asyncio scheduler can do. Configs: memory, sqlite."""

import asyncio
import sqlite3

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.workloads import HEAD, async_body


class Floor(Adapter):
    db = None

    async def start(self, cases):
        if self.config == "sqlite":
            self.db = sqlite3.connect("floor.db", isolation_level=None)
            self.exit_stack.callback(self.db.close)
            self.db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                "CREATE TABLE ended (run, task)"
            )

    async def build(self, case):
        graph, db = case.graph(), self.db
        downstreams = {name: [] for name in graph}
        for name, upstreams in graph.items():
            for upstream in upstreams:
                downstreams[upstream].append(name)

        async def run(run_id):
            waiting = {name: len(upstreams) for name, upstreams in graph.items()}

            async def task(name):
                await async_body(run_id, name)
                if db:
                    db.execute("INSERT INTO ended VALUES (?, ?)", (run_id, name))
                for downstream in downstreams[name]:
                    waiting[downstream] -= 1
                    if not waiting[downstream]:
                        group.create_task(task(downstream))

            async with asyncio.TaskGroup() as group:
                group.create_task(task(HEAD))

        return run


create = Floor

"""The least that an asyncio scheduler can do. Configs: memory, sqlite."""

import asyncio
import pickle
import sqlite3

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.orders import TIMEOUT, async_real_body
from benchmarks.peers.workloads import async_body


class Floor(Adapter):
    db = None

    async def start(self, cases):
        if self.config == "sqlite":
            self.db = sqlite3.connect("floor.db", isolation_level=None)
            self.exit_stack.callback(self.db.close)
            self.db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                "CREATE TABLE ended (run, task); CREATE TABLE results (run, task, value)"
            )

    async def build(self, case):
        graph, db = case.graph(), self.db
        roots = [name for name, upstreams in graph.items() if not upstreams]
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
                for root in roots:
                    group.create_task(task(root))

        return run

    async def build_real(self, case):
        names, db = list(case.graph()), self.db

        async def task(run_id, name, given):
            order = pickle.loads(given) if given else None
            async with asyncio.timeout(TIMEOUT):
                value = pickle.dumps(await async_real_body(run_id, name, order))
            if db:
                db.execute("INSERT INTO results VALUES (?, ?, ?)", (run_id, name, value))
            return value

        async def run(run_id):
            value = None
            for name in names:
                value = await asyncio.create_task(task(run_id, name, value))
            return pickle.loads(value)

        return run


create = Floor

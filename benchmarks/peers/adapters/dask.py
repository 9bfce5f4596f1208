"""Dask's local schedulers on a raw graph, which is never fused. Configs: sync, threaded."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.local
import dask.threaded
from dask.task_spec import Task, TaskRef

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.orders import real_body
from benchmarks.peers.workloads import body, sinks


class Dask(Adapter):
    packages = ("dask",)

    async def start(self, cases):
        self.get = dask.local.get_sync
        if self.config == "threaded":
            pool = self.exit_stack.enter_context(ThreadPoolExecutor(2))
            self.get = partial(dask.threaded.get, pool=pool)

    def prepare(self, case, run_ids):
        function = real_body if case.workload == "real" else body
        self.graphs = {
            run_id: {
                name: Task(name, function, run_id, name, *map(TaskRef, upstreams))
                for name, upstreams in case.graph().items()
            }
            for run_id in run_ids
        }

    async def build(self, case):
        wanted = sinks(case.graph())
        return lambda run_id: self.get(self.graphs[run_id], wanted)

    async def build_real(self, case):
        last = list(case.graph())[-1]
        return lambda run_id: self.get(self.graphs[run_id], last)


create = Dask

"""Dagster: `execute_in_process` on one ephemeral instance."""

import os
import sys

import dagster as dg

from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.orders import Order, real_body
from benchmarks.peers.workloads import body

QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


@dg.op(ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))
def no_op(context):
    body(context.run.tags["run"], context.op_handle.name)


@dg.op
def first(context) -> Order:
    return real_body(context.run.tags["run"], context.op_handle.name)


@dg.op
def real(context, order: Order) -> Order:
    return real_body(context.run.tags["run"], context.op_handle.name, order)


class Dagster(Adapter):
    packages = ("dagster",)

    async def start(self, cases):
        sys.setrecursionlimit(100_000)  # It walks a chain recursively.
        os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
        settings = {"telemetry": {"enabled": False}}
        self.instance = dg.DagsterInstance.ephemeral(os.getcwd(), settings=settings)

    async def build(self, case):
        @dg.job(resource_defs={"io_manager": dg.mem_io_manager})
        def job():
            outputs = {}
            for name, upstreams in case.graph().items():
                after = [outputs[upstream] for upstream in upstreams]
                inputs = {"after": after if len(after) > 1 else after[0]} if after else {}
                outputs[name] = no_op.alias(name)(**inputs)

        def run(run_id):
            job.execute_in_process(QUIET, self.instance, tags={"run": run_id})

        return run

    async def build_real(self, case):
        head, *rest = case.graph()

        @dg.job(resource_defs={"io_manager": dg.mem_io_manager})
        def job():
            order = first.alias(head)()
            for name in rest:
                order = real.alias(name)(order)

        def run(run_id):
            result = job.execute_in_process(QUIET, self.instance, tags={"run": run_id})
            return result.output_for_node(rest[-1])

        return run


create = Dagster

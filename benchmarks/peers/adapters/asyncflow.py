"""asyncflow with default settings. Configs: memory, store, airflow-file."""

from contextvars import ContextVar

from asyncflow import DAG, Engine, load_dags, task
from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.adapters.dag_file import DagFileAdapter
from benchmarks.peers.workloads import async_body

current_run: ContextVar[str] = ContextVar("current_run")


@task
async def no_op(name):
    await async_body(current_run.get(), name)


class Asyncflow(Adapter):
    packages = ("asyncflow",)

    async def start(self, cases):
        await super().start(cases)
        engine = Engine(store=None if self.config == "memory" else "state.db")
        self.engine = await self.exit_stack.enter_async_context(engine)

    def define(self, case):
        with DAG(case.name) as dag:
            for name, upstreams in case.graph().items():
                output = no_op.override(task_id=name)(name)
                output.set_upstream([dag.get_task(upstream) for upstream in upstreams])
        return dag

    async def build(self, case):
        dag = self.define(case)

        async def run(run_id):
            current_run.set(run_id)
            ended = await self.engine.run(dag, run_id=run_id)
            if ended.state != "success":
                raise RuntimeError(f"the run ended as {ended.state}")

        return run


class AsyncflowOnAirflowFile(Asyncflow, DagFileAdapter):
    def define(self, case):
        return load_dags(self.dag_file(case))[case.name]


def create(config):
    return (AsyncflowOnAirflowFile if config == "airflow-file" else Asyncflow)(config)

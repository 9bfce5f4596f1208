"""The Airflow DAG files that both Airflow and asyncflow run, byte for byte the same."""

import hashlib
import os
from pathlib import Path

from benchmarks.peers.adapters.base import Adapter

DAG_FILE = """\
import os
from time import perf_counter_ns

from airflow.providers.standard.operators.python import PythonOperator
from airflow.sdk import DAG


def no_op(name, run_id):
    start = perf_counter_ns()
    with open(os.environ["STAMPS_FILE"], "a") as stamps:
        stamps.write(f"{{run_id}} {{name}} {{start}} {{perf_counter_ns()}}\\n")


with DAG({dag_id!r}, schedule=None) as dag:
    tasks = {{}}
    for name, upstreams in {graph!r}.items():
        tasks[name] = PythonOperator(
            task_id=name, python_callable=no_op, op_args=[name], do_xcom_push=False
        )
        tasks[name].set_upstream([tasks[upstream] for upstream in upstreams])
"""


class DagFileAdapter(Adapter):
    async def start(self, cases):
        self.stamps_file = Path("stamps").resolve()
        os.environ["STAMPS_FILE"] = str(self.stamps_file)
        Path("dags").mkdir()
        for case in cases:  # A file for each DAG, as each of Airflow's tasks parses its file.
            self.dag_file(case).write_text(DAG_FILE.format(dag_id=case.name, graph=case.graph()))

    def dag_file(self, case):
        return Path("dags", f"{case.name}.py")

    async def settle(self, case):
        return {"dag_file_sha256": hashlib.sha256(self.dag_file(case).read_bytes()).hexdigest()}

    def take_stamps(self):
        lines = [line.split() for line in self.stamps_file.read_text().splitlines()]
        self.stamps_file.unlink()
        return [(run_id, name, int(start), int(end)) for run_id, name, start, end in lines]

"""Records asyncflow's results for the examples that Airflow's recording names."""

import sys
from pathlib import Path
from typing import Any

from asyncflow import DAG, Engine, Run
from asyncflow.compat.loader import load_path
from asyncflow.engine.api.blocking import run_to_end
from tests.airflow_examples import recording

STARTUP = """
import sys
from importlib.util import module_from_spec, spec_from_file_location
from asyncflow.compat import install

install()
import airflow

spec = spec_from_file_location("airflow.example_dags", {!r})
sys.modules[spec.name] = airflow.example_dags = module_from_spec(spec)
"""


def make_importable(examples: Path, folder: Path) -> None:
    """Some import their neighbours as `airflow.example_dags.*`. Nothing else of Airflow is seen."""
    exec(code := STARTUP.format(str(examples / "__init__.py")), {})
    (folder / "startup").mkdir()
    (folder / "startup" / "sitecustomize.py").write_text(code, "utf-8")  # For the workers.
    sys.path.insert(0, str(folder / "startup"))


def is_mapped(task: Any) -> bool:
    return task.is_mapped or task.mapped_group is not None


def main(folder: Path, reference: Path, major: int) -> None:
    theirs = recording.read(reference / "shapes.json")
    make_importable(Path(theirs["sources"][0]), folder)
    bags = [load_path(source, major, None, stands_in=True) for source in theirs["sources"]]
    found = [dag for bag in bags for dag in bag.values()]
    for dag in found:
        found += [task.subdag for task in dag.tasks if getattr(task, "subdag", None)]
    dags = {dag.dag_id: dag for dag in found}
    shapes = {
        "dags": {dag_id: recording.shape(dag, is_mapped) for dag_id, dag in dags.items()},
        "errors": {
            Path(file).name: error.message for bag in bags for file, error in bag.errors.items()
        },
    }
    recording.write(folder / "shapes.json", shapes)

    def run(dag: DAG) -> Run:
        conf = recording.CONFS.get(dag.dag_id)
        ended = run_to_end(Engine(dags=dags), dag, conf=conf, logical_date=recording.LOGICAL_DATE)
        for each in ended.get_task_instances():
            print(each.name, each.state, each.reason)
        return ended

    recording.record_runs(folder, dags, dags.keys() & theirs["dags"], run)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))

"""Records real Airflow's examples into the folder given. It runs in Airflow's environment."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tests.airflow_examples import recording

IS_3 = version("apache-airflow").startswith("3.")
SETTINGS = {
    "CORE__LOAD_EXAMPLES": "True",  # With their plugins.
    "CORE__FERNET_KEY": "",  # Airflow 2 cannot use a key with recent cryptography releases.
    "USAGE_DATA_COLLECTION__ENABLED": "False",
}


def prepare(home: Path) -> None:
    os.environ.update({f"AIRFLOW__{key}": value for key, value in SETTINGS.items()})
    os.environ["AIRFLOW_HOME"] = str(home)
    if (home / "fresh.db").exists():
        return
    (home / "dags").mkdir(parents=True, exist_ok=True)
    with (home / "prepare.log").open("wb") as log:
        for step in (("db", "migrate"), ("dags", "reserialize")):
            command = [sys.executable, "-m", "airflow", *step]
            subprocess.run(command, stdout=log, stderr=log, check=True)
    copy_database(home / "airflow.db", home / "fresh.db")


def copy_database(source: Path, target: Path) -> None:
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


def load(folder: Path) -> Any:
    if IS_3:
        from airflow.dag_processing.dagbag import DagBag

        return DagBag(folder)
    from airflow.models.dagbag import DagBag

    return DagBag(folder, include_examples=False)


def is_mapped(task: Any) -> bool:
    kinds = {kind.__name__ for kind in type(task).__mro__}
    return "MappedOperator" in kinds or task.get_closest_mapped_task_group() is not None


def main(folder: Path) -> None:
    home = folder / "home"
    prepare(home)
    import airflow
    from airflow import settings

    package = Path(airflow.__file__).parent
    sources = [package / "example_dags", package / "providers" / "standard" / "example_dags"]
    sources = [source for source in sources if source.is_dir()]
    bags = [load(source) for source in sources]
    dags = {dag_id: dag for bag in bags for dag_id, dag in bag.dags.items()}
    shapes = {
        "sources": list(map(str, sources)),
        "dags": {dag_id: recording.shape(dag, is_mapped) for dag_id, dag in dags.items()},
        "files": {dag_id: Path(dag.fileloc).name for dag_id, dag in dags.items()},
        "errors": {
            Path(file).name: error.strip().splitlines()[-1]
            for bag in bags
            for file, error in bag.import_errors.items()
        },
    }
    recording.write(folder / "shapes.json", shapes)
    settings.Session.remove()
    settings.engine.dispose()  # No connection may cross a fork.

    def run(dag: Any) -> Any:
        copy_database(home / "fresh.db", home / "airflow.db")
        if not IS_3:  # A manual run has this mark, which `LatestOnlyOperator` reads.
            dag.create_dagrun = partial(dag.create_dagrun, external_trigger=True)
        date = {"logical_date" if IS_3 else "execution_date": recording.LOGICAL_DATE}
        return dag.test(run_conf=recording.CONFS.get(dag.dag_id), **date)

    recording.record_runs(folder, dags, dags, run)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

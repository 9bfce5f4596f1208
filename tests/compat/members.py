"""The public members of Airflow's classes, and the plain values that they have in small DAGs.

To record them, run `python -m tests.compat.members` with a real Airflow's Python.
"""

import json
from datetime import datetime, timedelta
from enum import Enum
from pathlib import Path

from tests.compat import specimens

_OF_THE_MACHINE = {"fileloc", "filepath", "folder", "full_filepath", "relative_fileloc"}


def definitions(version):
    if version == 2:
        from airflow import DAG, macros
        from airflow.models import BaseOperator
        from airflow.utils.task_group import TaskGroup
    else:
        from airflow.sdk import DAG, BaseOperator, TaskGroup
        from airflow.sdk.execution_time import macros

    with DAG("d", start_date=datetime(2024, 1, 1), schedule="0 0 * * *", tags=["a"]) as dag:
        with TaskGroup("g") as group:
            task = BaseOperator(task_id="t")
            task >> BaseOperator(task_id="u")
        with TaskGroup("h") as below:
            BaseOperator(task_id="v")
        group >> below
    return {"DAG": dag, "TaskGroup": group, "BaseOperator": task, "macros": macros}


def plain(value):
    """As JSON has it, or `...` if it is no plain value."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | list | tuple) and not hasattr(value, "_fields"):
        items = [plain(each) for each in value]
        kind = next(each for each in (set, list, tuple) if isinstance(value, each))
        return ... if ... in items else {kind.__name__: sorted(items, key=str)}
    if isinstance(value, dict):
        entries = {str(key): plain(each) for key, each in value.items()}
        return ... if ... in entries.values() else {"dict": entries}
    if isinstance(value, datetime):
        return {"date": value.isoformat()}
    if isinstance(value, timedelta):
        return {"seconds": value.total_seconds()}
    return value if type(value) in (str, int, float, bool, type(None)) else ...


def _described(owner):
    """Each public name, with its plain value or else `{}`."""
    found = {}
    for name in (each for each in dir(owner) if each[0] != "_"):
        try:
            value = ... if name in _OF_THE_MACHINE else plain(getattr(owner, name))
        except Exception:  # It needs Airflow's database, or a DAG.
            continue
        found[name] = {} if value is ... else value
    return found


def record_specimens(version):
    """To keep the file short, all but the first of a kind have only what differs from that."""
    found = {}
    for make in specimens.KINDS:
        first = {}
        for name, owner in make(version).items():
            described = _described(owner)
            changed = {k: v for k, v in described.items() if first.get(k, ...) != v}
            lacks = " ".join(sorted(first.keys() - described.keys()))
            found[f"{make.__name__}/{name}"] = {"lacks": lacks, "values": changed}
            first = first or described
    _write(f"specimens{version}.json", found)


def _write(name, found):
    lines = ",\n".join(f"{json.dumps(kind)}: {json.dumps(each)}" for kind, each in found.items())
    Path(__file__).with_name(name).write_text(f"{{\n{lines}\n}}\n")


def record():
    import airflow
    from pydantic import BaseModel

    if (version := int(airflow.__version__[0])) == 2:
        from airflow.models import DagRun, TaskInstance
    else:
        from airflow.sdk.api.datamodels._generated import DagRun
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance as TaskInstance

    found = {}
    for kind, owner in (
        definitions(version) | {"TaskInstance": TaskInstance, "DagRun": DagRun}
    ).items():
        names = {*dir(owner), *getattr(owner, "model_fields", ())}
        names -= set(dir(BaseModel)) if hasattr(owner, "model_fields") else set()
        names = sorted(name for name in names if name[0] != "_")
        if kind == "macros":  # Without what the module only imports for its own use.
            names = [
                n
                for n in names
                if n.islower()
                and n not in ("annotations", "add_deprecated_classes", "format_datetime")
            ]
        values = {}
        for name in () if isinstance(owner, type) else set(names) - _OF_THE_MACHINE:
            try:
                values[name] = plain(getattr(owner, name))
            except Exception:  # It needs Airflow's database.
                continue
        kept = {name: values[name] for name in names if values.get(name, ...) is not ...}
        found[kind] = {"names": " ".join(names), "values": kept}
    _write(f"members{version}.json", found)
    record_specimens(version)


if __name__ == "__main__":
    record()

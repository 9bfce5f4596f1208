"""What both sides write: `shapes.json`, and `runs/DAG_ID.json` with a log beside each.

It runs in each side's own environment, so it imports only the standard library.
"""

import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tests.airflow_examples.left_out import LEFT_OUT

LOGICAL_DATE = datetime(2026, 1, 5, 5, tzinfo=UTC)
"""After every start date, and not on a weekend, when one example sleeps for an hour."""
TIMEOUT = 150
CONFS = {"example_params_ui_tutorial": {"required_field": "a value given"}}
"""For those that do not start without one."""

Document = dict[str, Any]


def read(file: Path) -> Document:
    return json.loads(file.read_bytes())


def write(file: Path, document: Document) -> None:
    """All or nothing, since a file that exists is not recorded again."""
    draft = file.with_name(f"{file.name}.draft")
    draft.write_text(json.dumps(document, indent=1, sort_keys=True), "utf-8")
    draft.replace(file)


def _text(member: Any) -> str | None:
    return getattr(member, "value", member)


def shape(dag: Any, is_mapped: Callable[[Any], bool]) -> Document:
    return {
        task.task_id: {
            "downstream": sorted(task.downstream_task_ids),
            "rule": _text(task.trigger_rule),
            "mapped": is_mapped(task),
        }
        for task in dag.tasks
    }


def states(run: Any) -> Document:
    def name(instance: Any) -> str:
        return instance.task_id + (f"[{instance.map_index}]" if instance.map_index >= 0 else "")

    instances = {name(each): _text(each.state) for each in run.get_task_instances()}
    return {"state": _text(run.state), "instances": instances}


def record_runs(
    folder: Path, dags: Mapping[str, Any], ids: Iterable[str], run: Callable[[Any], Any]
) -> None:
    """Each in a fork of its own, so that it starts clean and can be ended."""
    (folder / "runs").mkdir(exist_ok=True)
    for dag_id in sorted(ids):
        file = folder / "runs" / f"{dag_id}.json"
        if dag_id in LEFT_OUT or file.exists():
            continue
        sys.stdout.flush()
        if not (child := os.fork()):
            _run_and_exit(file, dags[dag_id], run)
        try:
            _, status = os.waitpid(child, 0)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child, signal.SIGKILL)
        if not file.exists():
            is_late = os.waitstatus_to_exitcode(status) == -signal.SIGUSR1
            write(file, {"error": f"no end within {TIMEOUT} s" if is_late else "its process died"})


def _run_and_exit(file: Path, dag: Any, run: Callable[[Any], Any]) -> None:
    try:
        os.setsid()
        with file.with_name(f"{file.stem}.log").open("wb") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        _end_after(TIMEOUT)
        write(file, states(run(dag)))
    except Exception as error:
        traceback.print_exc()
        write(file, {"error": f"{type(error).__name__}: {error}"})
    finally:
        sys.stdout.flush()
        os._exit(0)


def _end_after(seconds: float) -> None:
    """Not by an alarm, which Airflow uses for itself."""
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGUSR1))
    timer.daemon = True
    timer.start()

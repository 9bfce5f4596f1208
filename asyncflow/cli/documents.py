"""Runs and instances as the JSON that `--json` prints."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

from asyncflow.cli.streams import write_json
from asyncflow.cli.tables import show_table
from asyncflow.core.dates import iso
from asyncflow.core.values import to_json_data

if TYPE_CHECKING:
    from asyncflow.engine.records import InstanceRecord, TryRecord
    from asyncflow.engine.run import Run
    from asyncflow.graph.timetables import DagRunInfo


def of_instance(
    instance: InstanceRecord, *, xcoms: bool = False, tries: bool = False
) -> dict[str, Any]:
    return {
        "task_id": instance.task_id,
        "map_index": instance.map_index,
        "name": instance.name,
        "state": instance.state,
        "try_number": instance.try_number,
        "reason": instance.reason,
        "duration": instance.duration,
        **({"xcom": to_json_data(instance.xcoms)} if xcoms else {}),
        **({"tries": [_of_try(each) for each in instance.tries]} if tries else {}),
    }


def _of_try(record: TryRecord) -> dict[str, Any]:
    return {
        "number": record.number,
        "state": record.state,
        "reason": record.reason,
        "started": iso(record.started),
        "ended": iso(record.ended),
        "traceback": record.traceback,
        "rendered_fields": record.rendered_fields,
    }


def of_run(run: Run, *, xcoms: bool = False, tries: bool = False) -> dict[str, Any]:
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "state": run.state,
        "reason": run.reason,
        "logical_date": run.logical_date.isoformat(),
        "duration": run.duration,
        "tasks": [of_instance(each, xcoms=xcoms, tries=tries) for each in run.get_task_instances()],
    }


def show_dates(runs: Iterable[DagRunInfo], empty: str, document: TextIO | None) -> None:
    names = ["logical_date", "data_interval_start", "data_interval_end", "run_after"]
    dates = ((run.logical_date, *run.data_interval, run.run_after) for run in runs)
    rows = [dict(zip(names, (date.isoformat() for date in each), strict=True)) for each in dates]
    write_json(document, rows) if document else show_table(rows, names, empty)

"""Runs and instances as the JSON that `--json` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from asyncflow.core.dates import iso
from asyncflow.core.values import to_json_data

if TYPE_CHECKING:
    from asyncflow.engine.records import InstanceRecord, TryRecord
    from asyncflow.engine.run import Run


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

"""Runs and instances as the JSON that `--json` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from asyncflow.core.values import to_json_data

if TYPE_CHECKING:
    from asyncflow.engine.api.records import InstanceRecord
    from asyncflow.engine.api.run import Run


def of_instance(
    instance: InstanceRecord, *, xcoms: bool = False, tries: bool = False
) -> dict[str, Any]:
    from asyncflow.engine.api.overview import InstanceLine, TryLine

    document = vars(InstanceLine.of(instance))
    if xcoms:
        document["xcom"] = to_json_data(instance.xcoms)
    if tries:
        document["tries"] = [vars(TryLine.of(each)) for each in instance.tries]
    return document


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

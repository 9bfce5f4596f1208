"""Findings in a DAG that has loaded."""

import re
from collections.abc import Iterator
from functools import cache, partial
from linecache import getlines

from asyncflow.compat.checking.findings import Finding, Kind
from asyncflow.core.errors import DefinitionError, Location
from asyncflow.engine.program import require_own_user
from asyncflow.graph.dag import DAG
from asyncflow.graph.options import TaskOptions
from asyncflow.graph.source import reads_as_it_loads

_WITHOUT_EFFECT = {
    "sla": "No `sla` is watched, and no `sla_miss_callback` is called. Use `total_timeout`.",
    "queue": "`queue` has an effect only on Dask, where it names a worker resource.",
    "executor_config": "Of an `executor_config`, only `resources` has an effect, and only on Dask.",
}
_KEPT_LISTS = (
    "A run keeps the lists that its file had as the run began. To map over one that may change "
    "during the run, return it from a task."
)
_AIRFLOW = r"(?:^|[;&|(\"'])\s*airflow +"
_VERBS = (
    r"(?:dags +(?:list|list-import-errors|pause|unpause|trigger|test|backfill)|tasks +test"
    r"|backfill +create|db +(?:migrate|init|upgrade|check)|variables|connections|pools)(?![\w-])"
)
_IN_COMMANDS: dict[str, tuple[Kind, str]] = {
    rf"{_AIRFLOW}(?!{_VERBS})(?:dags|tasks|db|backfill|clear)\b": (
        "unsupported",
        "The command `airflow` has no such verb here. `asyncflow --help` lists its counterparts.",
    ),
    _AIRFLOW + _VERBS: (
        "differs",
        "The command `airflow` comes with `providers install`, and lacks some flags.",
    ),
    r"\{\{[^}]*\bdag_run\.conf\b(?![^}]*shell_code)": (
        "differs",
        "A conf value in a command stays text. If it is meant as code, add `| shell_code`.",
    ),
}


def findings_in_dag(dag: DAG) -> Iterator[Finding]:
    if dag.schedule_refusal:
        yield Finding("error", dag.location, dag.schedule_refusal)
    line_of = cache(partial(_first_mention, dag))

    if reads_as_it_loads(dag) and any(
        n.expansion and not n.expansion.outputs() for n in dag.plan.nodes
    ):
        yield Finding("differs", line_of(r"\.expand"), _KEPT_LISTS)
    for task in dag.tasks:
        for name, message in _WITHOUT_EFFECT.items():
            if (value := getattr(task, name)) and value != getattr(TaskOptions, name):
                yield Finding("differs", line_of(rf"\b{name}['\"]?\s*[=:]"), message)
        try:
            require_own_user(task.run_as_user)
        except DefinitionError as error:
            yield Finding("unsupported", line_of("run_as_user"), error.message)
        command = getattr(task, "bash_command", None)
        for pattern, (kind, message) in _IN_COMMANDS.items() if isinstance(command, str) else ():
            if re.search(pattern, str(command), re.MULTILINE):
                yield Finding(kind, line_of(pattern), message)


def _first_mention(dag: DAG, pattern: str) -> Location:
    """A task does not keep where it was made, as a wide DAG would pay for that."""
    for number, line in enumerate(getlines(dag.location.file), 1):
        if re.search(pattern, line):
            return Location(dag.location.file, number)
    return dag.location

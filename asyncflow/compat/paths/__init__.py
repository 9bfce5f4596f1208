"""Which object each `airflow.*` name is. Airflow 1.10's, 2's and 3's paths all answer.

Each subject has a table of the form `{home: {names: paths}}`, which imports nothing that it lists:

- `home` is the module that really has the objects.
- `names` are Airflow's for them. `Airflows=Ours` is one that the home calls something else.
- `paths` are the modules that offer all those names, without `airflow.`. `.` is `airflow` itself.
"""

import json
from functools import cache
from pathlib import Path

from asyncflow.compat.paths import (
    authoring,
    operators,
    providers,
    running,
    scheduling,
    services,
    utilities,
)

EVERYWHERE = {
    "datetime": "datetime:datetime",
    "timedelta": "datetime:timedelta",
    "json": "json",
    "logging": "logging",
    "os": "os",
    "timezone": "airflow.utils.timezone",
    **{
        name: f"airflow.{path}:{name}"
        for path, names in {
            "configuration": "conf",
            "exceptions": "AirflowException AirflowFailException AirflowSkipException",
            "hooks.base": "BaseHook",
            "models": "BaseOperator Connection DagRun TaskInstance Variable XCom",
            "sensors.base": "BaseSensorOperator",
            "utils.context": "Context",
            "utils.decorators": "apply_defaults",
            "utils.log.logging_mixin": "LoggingMixin",
            "utils.session": "create_session provide_session",
            "utils.state": "DagRunState State TaskInstanceState",
            "utils.trigger_rule": "TriggerRule",
            "utils.types": "DagRunType",
        }.items()
        for name in names.split()
    },
}
"""Airflow's modules import these for their own use, so an editor may offer them from any."""


@cache
def all_modules() -> dict[str, dict[str, str]]:
    """The names of each module, each with its target: `home:its_name_there`."""
    # The old names that Airflow 2.11 sends elsewhere, as recorded from it. A table overrides them.
    modules: dict[str, dict[str, str]] = json.loads(
        Path(__file__).with_name("moved.json").read_bytes()
    )
    for subject in (authoring, operators, providers, running, scheduling, services, utilities):
        for home, rows in subject.TABLE.items():
            for names, paths in rows.items():
                targets = dict(_target(home, name) for name in names.split())
                for path in paths.split():
                    modules.setdefault(f"airflow.{path}".rstrip("."), {}).update(targets)
    return modules


def _target(home: str, entry: str) -> tuple[str, str]:
    name, _, own_name = entry.partition("=")
    return name, f"{home}:{own_name or name}"

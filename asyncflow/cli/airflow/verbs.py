"""Airflow's verbs and flags: those that we honour, and what to use in place of the others."""

from typing import Any

Arguments = dict[str, dict[str, Any]]
"""Maps an argument's spellings, separated by spaces, to its options for `argparse`."""

BUNDLE = "dags-folder"
CONNECTION_FIELDS = "description", "login", "password", "host", "port", "schema", "extra"

_SWITCH: dict[str, Any] = {"action": "store_true"}
_REQUIRED: dict[str, Any] = {"required": True}
_OUTPUT: Arguments = {
    "-o --output": {"choices": ("table", "json", "yaml", "plain"), "default": "table"}
}
_FOLDER: Arguments = {"-S --subdir": {}}
_DAG: Arguments = {"dag_id": {}, **_FOLDER}
_VALUES: Arguments = {"--show-values": _SWITCH, "--hide-sensitive": _SWITCH}
_PAUSING = _DAG | _OUTPUT | {"--treat-dag-id-as-regex": _SWITCH, "-y --yes": _SWITCH}
# These ask for what is always so here: one bundle, read from its files, and no colours.
_ONE_BUNDLE: Arguments = {"-B --bundle-name": {"choices": [BUNDLE]}}
_LISTING = _FOLDER | _OUTPUT | _ONE_BUNDLE | {"-l --local": _SWITCH}
_NO_COLOUR: Arguments = {"--color": {"choices": ("auto", "off")}}

VERBS: dict[str, tuple[str, Arguments]] = {
    "dags list": ("dags.list_dags", _LISTING | {"--columns": {}}),
    "dags list-import-errors": ("dags.list_errors", _LISTING),
    "dags pause": ("dags.pause", _PAUSING),
    "dags unpause": ("dags.unpause", _PAUSING),
    "dags trigger": (
        "dags.trigger",
        {
            **_DAG,
            **_OUTPUT,
            "-r --run-id": {},
            "-c --conf": {},
            "-l --logical-date -e --exec-date": {},
            "--no-replace-microseconds": _SWITCH,
        },
    ),
    "dags test": (
        "running.test_dag",
        {
            "dag_id": {},
            "date": {"nargs": "?"},
            "-S --subdir -f --dagfile-path": {},
            "-c --conf": {},
            "--use-executor": _SWITCH,
            **_ONE_BUNDLE,
        },
    ),
    "dags backfill": (
        "running.backfill",
        {
            **_DAG,
            "-s --start-date": {},
            "-e --end-date": {},
            "-n --dry-run": _SWITCH,
            "--reset-dagruns": _SWITCH,
            "--rerun-failed-tasks": _SWITCH,
            "-y --yes": _SWITCH,
            # Always so.
            "-l --local": _SWITCH,
            "-x --donot-pickle": _SWITCH,
            "--continue-on-failures": _SWITCH,
        },
    ),
    "backfill create": (
        "running.create_backfill",
        {
            "--dag-id": _REQUIRED,
            "--from-date": _REQUIRED,
            "--to-date": _REQUIRED,
            "--max-active-runs": {"type": int},
            "--reprocess-behavior": {"choices": ("none", "completed", "failed"), "default": "none"},
            "--dry-run": _SWITCH,
            "--run-on-latest-version": _SWITCH,  # Always so.
        },
    ),
    "tasks test": (
        "running.test_task",
        {
            **_DAG,
            "task_id": {},
            "date_or_run_id": {"nargs": "?"},
            "-t --task-params": {},
            "--env-vars": {},
            "--map-index": {"type": int, "default": -1},
            **_ONE_BUNDLE,
        },
    ),
    "variables list": ("variables.list_all", _OUTPUT | _VALUES),
    "variables get": ("variables.get", {"key": {}, "-j --json": _SWITCH, "-d --default": {}}),
    "variables set": (
        "variables.put",
        {"key": {}, "value": {}, "-j --json": _SWITCH, "--description": {}},
    ),
    "variables delete": ("variables.delete", {"key": {}}),
    "variables import": (
        "variables.import_file",
        {"file": {}, "-a --action-on-existing-key": {"choices": ("overwrite", "fail", "skip")}},
    ),
    "variables export": ("variables.export", {"file": {}}),
    "connections list": ("connections.list_all", _OUTPUT | _VALUES | {"--conn-id": {}}),
    "connections get": ("connections.get", {"conn_id": {}} | _OUTPUT | _NO_COLOUR),
    "connections add": (
        "connections.add",
        {"conn_id": {}}
        | {f"--conn-{name}": {} for name in ("uri", "json", "type", *CONNECTION_FIELDS)},
    ),
    "connections delete": ("connections.delete", {"conn_id": {}} | _NO_COLOUR),
    "connections import": ("connections.import_file", {"file": {}, "--overwrite": _SWITCH}),
    "connections export": (
        "connections.export",
        {
            "file": {},
            "--file-format --format": {"choices": ("json", "yaml", "env")},
            "--serialization-format": {"choices": ("json", "uri")},
        },
    ),
    "pools list": ("pools.list_all", _OUTPUT),
    "pools get": ("pools.get", {"pool": {}} | _OUTPUT),
    "pools set": ("pools.put", {"pool": {}, "slots": {"type": int}, "description": {}} | _OUTPUT),
    "pools delete": ("pools.delete", {"pool": {}} | _OUTPUT),
    "pools import": ("pools.import_file", {"file": {}}),
    "pools export": ("pools.export", {"file": {}}),
    **{f"db {verb}": ("installation.migrate", {}) for verb in ("migrate", "init", "upgrade")},
    "db check": ("installation.check", {}),
    "version": ("installation.version", {}),
}

_SERVE = "Use `asyncflow serve FOLDER`, which schedules, runs tasks and has the web page."
_ADVICE = {
    "scheduler, webserver, api-server, standalone, triggerer, dag-processor": _SERVE,
    "celery, kubernetes, edge": f"{_SERVE} Its --executor says where they run.",
    "users, roles, sync-perm, teams, fab-db": "Use `asyncflow users add NAME --role ROLE`.",
    "jobs": "Use the web page's /health.",
    "config": "Use `asyncflow check FOLDER`, which reports on Airflow's settings.",
    "providers, info, plugins": "Use `asyncflow providers list` or `asyncflow check FOLDER`.",
    "dags reserialize": "Leave it out: `asyncflow serve` loads files as they change.",
    "dags list-runs, dags list-jobs": "Use `asyncflow runs list DAG_ID`.",
    "dags state, tasks state, tasks states-for-dag-run": "Use `asyncflow runs show DAG_ID RUN_ID`.",
    "dags next-execution": "Use `asyncflow dags next DAG_ID`.",
    "dags details": "Use `asyncflow dags list`.",
    "dags report": "Use `asyncflow check FOLDER`.",
    "dags show, dags show-dependencies, tasks list": "Use `asyncflow graph FILE DAG_ID`.",
    "dags delete, db clean": "Use `asyncflow runs prune --older-than DAYS`.",
    "dags clear, tasks clear": "Use `asyncflow tasks clear DAG_ID`.",
    "tasks failed-deps": "Use `asyncflow tasks why DAG_ID TASK_ID`.",
    "tasks render": "Use `asyncflow runs show DAG_ID --json`, which has the rendered fields.",
    "tasks run": "Use `asyncflow tasks test`, or `asyncflow tasks clear` in a stored run.",
    "db reset": "Delete the store, or set ASYNCFLOW_STORE to a new one.",
    "db check-migrations": "Use `airflow db migrate`.",
    "connections test": "Use `airflow tasks test` on a task that has the Connection.",
    "connections create-default-connections": "Use `airflow connections add` for each.",
}
INSTEAD = {verb: text for verbs, text in _ADVICE.items() for verb in verbs.split(", ")}

_BACKFILLING = {
    "-c --conf --dag-run-conf": "Use `airflow dags trigger --conf` for each date.",
    "-t --task-regex": "Use `asyncflow tasks clear DAG_ID TASK_ID` in each run.",
    "-m --mark-success": "Use `asyncflow tasks mark`.",
    "-B --run-backwards": "The earliest date goes first. Give the latest range first.",
}
FLAGS_INSTEAD = {
    "dags backfill": _BACKFILLING,
    "backfill create": _BACKFILLING,
    "dags test": {
        "--show-dagrun --save-dagrun --imgcat-dagrun": "Use `asyncflow graph FILE --format dot`.",
        "--mark-success-pattern": "Use `asyncflow.testing.run_dag`, which replaces tasks.",
    },
    "pools set": {"--include-deferred": "A task that waits always gives its slot back."},
}

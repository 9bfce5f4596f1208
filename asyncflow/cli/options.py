"""The arguments and options that commands share, and reading their values."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from asyncflow.cli.streams import without_passwords
from asyncflow.core.errors import AsyncflowError

File = Annotated[Path, typer.Argument(metavar="FILE", help="A DAG file, or a folder of them.")]
DagIdInFile = Annotated[
    str | None, typer.Argument(metavar="[DAG_ID]", help="Needed if there are several.")
]
DagId = Annotated[str, typer.Argument(metavar="DAG_ID")]
AnyDagId = Annotated[str | None, typer.Argument(metavar="[DAG_ID]", help="Default: all DAGs.")]
TaskId = Annotated[str, typer.Argument(metavar="TASK_ID")]
RunId = Annotated[
    str | None, typer.Argument(metavar="[RUN_ID]", help="Default: the DAG's latest run.")
]
RunIdOption = Annotated[
    str | None, typer.Option("--run-id", metavar="ID", help="Default: the DAG's latest run.")
]
MapIndex = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="One instance of a mapped task.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
IgnoreSetting = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        envvar="ASYNCFLOW_IGNORE_SETTINGS",
        help="An unsupported setting of Airflow's. It may be repeated.",
    ),
]
AirflowVersion = Annotated[
    int | None,
    typer.Option(min=2, max=3, help="Behave as this Airflow, whatever the file imports."),
]
StoreAt = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="PATH|URL",
        help="Default: ASYNCFLOW_STORE, or else state.db in ASYNCFLOW_HOME.",
    ),
]
Conf = Annotated[str | None, typer.Option(metavar="JSON", help="The run's conf, an object.")]
Input = Annotated[
    str | None, typer.Option(metavar="JSON", help="The fields of the DAG's input, an object.")
]
LogicalDate = Annotated[
    str | None, typer.Option(metavar="ISO", help="In UTC unless it has an offset. Default: now.")
]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="It may be repeated.")
]
Tenant = Annotated[str | None, typer.Option(metavar="NAME", help="Whose the run is.")]
StartAt = Annotated[
    str | None, typer.Option(metavar="ISO|SECONDS", help="A time, or a delay. Default: now.")
]
NoDelays = Annotated[bool, typer.Option("--no-delays", help="Retry without waiting.")]
ShowLogs = Annotated[bool, typer.Option("--logs", help="On a terminal, show tasks' output too.")]


class _Group(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # A usage error, whose class Typer does not export.
            if hasattr(error, "format_message"):
                error.message = without_passwords(error.message)  # type: ignore[attr-defined]
            raise


def group(help: str | None = None) -> typer.Typer:
    return typer.Typer(
        cls=_Group,
        help=help,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise AsyncflowError(f"{name} is not valid JSON: {error}.") from None


def parse_object(text: str | None, name: str) -> dict[str, Any] | None:
    if not text:
        return None
    if not isinstance(value := parse_json(text, name), dict):
        raise AsyncflowError(f'{name} must be a JSON object, such as \'{{"city": "Busan"}}\'.')
    return value


def parse_date(text: str | None, name: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text) if text else None
    except ValueError:
        raise AsyncflowError(
            f"{name} {text!r} is no ISO 8601 date, such as 2024-03-04T05:00:00+09:00."
        ) from None


def parse_labels(texts: list[str] | None) -> dict[str, str] | None:
    for text in texts or ():
        if "=" not in text:
            raise AsyncflowError(f"--label {text!r} is not like NAME=VALUE.")
    return dict(text.split("=", 1) for text in texts) if texts else None


def parse_run_options(
    labels: list[str] | None, tenant: str | None, start_at: str | None
) -> dict[str, Any]:
    is_delay = start_at and start_at.replace(".", "", 1).isdecimal()
    when = float(start_at or 0) if is_delay else parse_date(start_at, "--start-at")
    return {"labels": parse_labels(labels), "tenant": tenant, "start_at": when}


def parse_start(input: str | None, conf: str | None, logical_date: str | None) -> dict[str, Any]:
    """The keyword arguments that every way of starting a run takes."""
    return {
        "input": parse_object(input, "--input"),
        "conf": parse_object(conf, "--conf"),
        "logical_date": parse_date(logical_date, "--logical-date"),
    }

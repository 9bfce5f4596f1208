"""The options of the commands that run tasks."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from asyncflow.core.errors import AsyncflowError

EngineOptions = dict[str, Any]


def _option(name: str, metavar: str, help: str) -> Any:
    setting = f"ASYNCFLOW_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", metavar=metavar, envvar=setting, help=help)


def _engine_options(
    *,
    pool: Annotated[
        list[str] | None, typer.Option("--pool", metavar="NAME=SLOTS", help="A pool's size.")
    ] = None,
    executor: Annotated[
        str | None, _option("executor", "NAME", "local, isolated, process or dask.")
    ] = None,
    processes: Annotated[
        int | None, _option("processes", "N", "Worker processes. Default: one for each core.")
    ] = None,
    dask: Annotated[str | None, _option("dask", "ADDRESS", "The Dask scheduler.")] = None,
    dask_listen: Annotated[
        str | None, _option("dask-listen", "HOST[:PORT]", "Where Dask's workers call the engine.")
    ] = None,
    lease: Annotated[
        float | None, _option("lease", "SECONDS", "On PostgreSQL and on Dask. Default: 30.")
    ] = None,
) -> EngineOptions:
    given = {
        "pools": _parse_pools(pool),
        "executor": executor,
        "processes": processes,
        "dask": dask,
        "dask_listen": dask_listen,
        "lease": lease,
    }
    return {name: value for name, value in given.items() if value is not None}


def _parse_pools(texts: list[str] | None) -> dict[str, int]:
    try:
        return {name: int(size) for name, size in (text.rsplit("=", 1) for text in texts or ())}
    except ValueError:
        raise AsyncflowError("--pool takes a name and a number, such as database=4.") from None


def runs_tasks(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command these options, in place of its parameter `engine_options`."""
    added = inspect.signature(_engine_options).parameters

    @wraps(command)
    def with_options(**given: Any) -> None:
        options = _engine_options(**{name: given.pop(name) for name in added})
        command(**given, engine_options=options)

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [each for each in (own | added).values() if each.name != "engine_options"]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options

"""`asyncflow serve`: the scheduler as a daemon."""

import os
import re
import sys
from contextlib import AbstractAsyncContextManager, AsyncExitStack, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import asyncflow
from asyncflow.cli import options, streams
from asyncflow.cli.engines import EngineOptions, runs_tasks
from asyncflow.cli.finding import store_location
from asyncflow.core.errors import AsyncflowError, MissingExtra, needing_extra

if TYPE_CHECKING:
    from asyncflow.web.server import Served

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def _seconds(age: str) -> float:
    """A bare number is refused, as days taken for seconds would delete everything."""
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip())):
        raise AsyncflowError("--keep-runs takes a number and one of s, m, h, d and w, such as 90d.")
    return float(found[1]) * _UNITS[found[2]]


def _page(
    engine: "asyncflow.Engine", host: str, port: int | None, root_path: str
) -> AbstractAsyncContextManager["Served | None"]:
    try:
        with needing_extra("web"):
            from asyncflow.web.server import serving
    except MissingExtra as error:
        streams.complain("warning", f"There is no web page. {error}")
        return nullcontext()
    # Taken out, so that no task's command inherits it.
    return serving(engine, host, port, root_path, os.environ.pop("ASYNCFLOW_TOKEN", None))


@runs_tasks
def serve(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Of DAG files, or one file.")],
    unpause: Annotated[
        bool, typer.Option("--unpause", help="Start the schedules of DAGs that are new.")
    ] = False,
    since: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Begin new schedules there, and not at start_date."),
    ] = None,
    grace_period: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="For running tries, once it is stopped.")
    ] = 20,
    load_timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="For a file to load.")
    ] = 30,
    keep_runs: Annotated[
        str | None,
        typer.Option(metavar="AGE", help="Delete runs this long after their end, such as 90d."),
    ] = None,
    web: Annotated[bool, typer.Option(help="Serve the page and the HTTP API.")] = True,
    host: Annotated[str, typer.Option(metavar="ADDRESS")] = "127.0.0.1",
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="Default: 8080, or a free one."),
    ] = None,
    root_path: Annotated[
        str, typer.Option(metavar="PATH", help="The prefix under which a proxy serves the page.")
    ] = "",
    otel: Annotated[bool, typer.Option("--otel", help="Make OpenTelemetry spans.")] = False,
    airflow_version: options.AirflowVersion = None,
    ignore_setting: options.IgnoreSetting = None,
    store: options.StoreAt = None,
    *,
    engine_options: EngineOptions,
) -> None:
    """Schedule a folder's DAGs, reload them as they change, and resume their runs."""
    import asyncio

    from asyncflow.cli.lines import LineDisplay
    from asyncflow.cli.stopping import first_of, stop_requests, store_lost
    from asyncflow.cli.stored_first import StoredFirst
    from asyncflow.compat.served import Project, announced
    from asyncflow.compat.versions import stated_version
    from asyncflow.engine.api.blocking import run_in_new_loop
    from asyncflow.engine.subscribers import TryOutput, logger
    from asyncflow.executors.local import BROKEN_CALLBACK
    from asyncflow.runtime.configuration import ADDRESS_VARIABLE

    engine = asyncflow.Engine(
        store=store_location(store),
        keep_runs=None if keep_runs is None else _seconds(keep_runs),
        grace_period=grace_period,
        **engine_options,
    )
    if (moment := options.parse_date(since, "--since")) and not moment.tzinfo:
        from asyncflow.compat.settings.applying import default_timezone

        moment = moment.replace(tzinfo=default_timezone())
    scheduler = asyncflow.Scheduler(engine, since=moment)
    dags = asyncflow.DagFolder(
        scheduler,
        folder,
        airflow_version=airflow_version,
        unpause=unpause,
        load_timeout=load_timeout,
        ignore_settings=ignore_setting or (),
    )
    display = LineDisplay(sys.stdout, writes := StoredFirst(engine))

    def report_broken_callback(output: TryOutput) -> None:
        """Nobody has been told to read that log, if the callback was the alert."""
        if output.entry.text.startswith(BROKEN_CALLBACK):
            source = " ".join(filter(None, (output.dag_id, output.run_id, output.task_id)))
            logger.error("%s: %s", source, output.entry.text)

    async def work(stop: asyncio.Event) -> None:
        engine.subscribe(lambda event: display.on_event(None, event))
        engine.subscribe_to_output(report_broken_callback)
        if otel:
            asyncflow.trace_runs(engine)
        page = _page(engine, host, port, root_path) if web else nullcontext()
        async with AsyncExitStack() as stack:
            if served := await stack.enter_async_context(page):  # For `ti.log_url`.
                os.environ.setdefault(ADDRESS_VARIABLE, served.link.partition("/sign-in")[0])
            for part in engine, scheduler:
                await stack.enter_async_context(part)
            await first_of(stack.enter_async_context(dags), stop.wait())
            if stop.is_set():
                return
            project = Project(
                os.path.abspath(folder), stated_version(airflow_version), ignore_setting or ()
            )
            stack.enter_context(announced(engine.store, project))  # For the `airflow` command.
            logger.info(
                "Serving %s (DAGs so far: %d), with the store %s.",
                folder,
                len(scheduler.dags),
                engine.store,
            )
            if served:
                served.site.is_starting = False
                logger.info("Sign in at %s", served.link)
            await first_of(stop.wait(), store_lost(engine))
            logger.info(
                "Stopping. Running tries have %g s, or until the next signal.", grace_period
            )

    async def stop_on_signal(requests: asyncio.Queue[None], stop: asyncio.Event) -> None:
        await requests.get()
        stop.set()
        await requests.get()

    async def main() -> None:
        with stop_requests() as requests, writes:
            stop = asyncio.Event()
            await first_of(work(stop), stop_on_signal(requests, stop))

    run_in_new_loop(main())

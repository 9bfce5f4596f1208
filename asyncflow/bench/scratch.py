"""The folder, the store and the Dask cluster that last for one experiment."""

import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from asyncflow import AsyncflowError, StoreError
from asyncflow.bench.experiment import Experiment
from asyncflow.core.errors import needing_extra

_DASK_START = 60.0


class Scratch(NamedTuple):
    folder: Path
    store: str | Path | None
    dask: str | None = None


@contextmanager
def scratch_for(experiment: Experiment) -> Iterator[Scratch]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="asyncflow-bench-")))
        store: str | Path | None = None
        if experiment.store == "sqlite":
            try:  # The temporary folder may be in memory, where an fsync is free.
                here = TemporaryDirectory(dir=".", prefix=".bench-")
            except OSError as error:
                raise StoreError(f"No store can be made here: {error}.") from None
            store = Path(stack.enter_context(here), "state.db")
        elif experiment.is_on_postgres:
            store = stack.enter_context(_database_beside(experiment.store))
        dask = None
        if experiment.kind == "dask":
            dask = stack.enter_context(_cluster(folder, experiment.processes))
        yield Scratch(folder, store, dask)


@contextmanager
def _database_beside(url: str) -> Iterator[str]:
    """A database holds one store, so the user's own is left alone."""
    with needing_extra("postgres"):
        import psycopg

    try:
        parts = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:  # Its message may quote the password.
        parts = {}
    if not parts or any("@" in str(parts.get(key)) for key in ("host", "port", "dbname")):
        raise StoreError(
            "--store is not like postgresql://user:password@host:5432/database. "
            "In a password, write @ as %40, / as %2F and % as %25."
        )
    name = f"asyncflow_bench_{secrets.token_hex(6)}"

    def execute(statement: str, verb: str) -> None:
        try:
            with psycopg.connect(url, autocommit=True, connect_timeout=10) as db:
                db.execute(statement)
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise StoreError(f"The scratch database {name} cannot be {verb}: {cause}.") from None

    with ExitStack() as stack:
        # First, since Ctrl-C may come between the server's commit and its answer.
        stack.callback(execute, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)", "dropped")
        try:
            execute(f"CREATE DATABASE {name} TEMPLATE template0", "made")
        except StoreError:
            stack.pop_all()
            raise
        yield f"{url.rstrip('?&')}{'&' if '?' in url else '?'}dbname={name}"


@contextmanager
def _cluster(folder: Path, workers: int) -> Iterator[str]:
    """On this machine, so that all tasks read one clock, and outside the engine's process."""
    with needing_extra("dask"):
        from distributed import Client

    contact, log = folder / "scheduler.json", folder / "dask.log"
    # Even with no dashboard there is an HTTP port, so that is kept on loopback too.
    common = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    common += [f"--scheduler-file={contact}"]
    worker = ["worker", "--no-nanny", "--nthreads=1", f"--local-directory={folder}"]
    with ExitStack() as stack:
        output, processes = stack.enter_context(log.open("wb")), []
        for words in [["scheduler", "--port=0"]] + [worker] * workers:
            command = [sys.executable, "-m", "dask", *words, *common]
            # In a group of its own, so that Ctrl-C does not end it before its clients.
            process = subprocess.Popen(command, stdout=output, stderr=output, process_group=0)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        deadline = time.monotonic() + _DASK_START
        while not contact.exists():
            if time.monotonic() > deadline or any(each.poll() for each in processes):
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise AsyncflowError(f"The Dask cluster has not started: {last_line}")
            time.sleep(0.05)
        with Client(scheduler_file=str(contact), set_as_default=False) as client:
            try:
                client.wait_for_workers(workers, timeout=_DASK_START)
            except TimeoutError as error:
                raise AsyncflowError(f"The Dask cluster has not started: {error}") from None
            address = client.scheduler.address
        yield address

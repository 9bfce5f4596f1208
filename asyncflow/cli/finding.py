"""From a command's arguments to its store, its DAG and its run."""

from __future__ import annotations

import os
import shlex
from collections.abc import Awaitable, Callable
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import asyncflow
from asyncflow.cli import streams
from asyncflow.core.errors import AsyncflowError, RunNotFound, StoreError
from asyncflow.core.wording import did_you_mean, listing

if TYPE_CHECKING:
    from asyncflow import DAG, Dags, Engine, Run, Store
    from asyncflow.store.store import RunSummary

T = TypeVar("T")
Location = str | Path


def store_location(given: Location | None) -> Location:
    """A URL may hold a password, so a message names the `Store`, never its location."""
    from asyncflow.store.database import default_location

    return given or default_location()


def if_it_exists(store: Location | None) -> Location | None:
    from asyncflow.store.database import is_absent

    return None if store is None or is_absent(store) else store


def _existing_location(given: Location | None) -> Location:
    """A mistyped path must not look like an empty store."""
    if (named := given or os.environ.get("ASYNCFLOW_STORE")) and not if_it_exists(named):
        raise StoreError(f"There is no store {named}.")
    return store_location(given)


def existing_store(given: Location | None) -> Store:
    return asyncflow.Store(_existing_location(given))


def airflow_version_of(dialect: str) -> int | None:
    """The Airflow version in a stored dialect's name, or `None` for asyncflow's own."""
    return int(dialect[-1]) if dialect[-1].isdigit() else None


def load_dags(path: Path, airflow_version: int | None, store: Location | None) -> Dags:
    from asyncflow.compat.loader import load_path

    dags = load_path(path, airflow_version, if_it_exists(store), stands_in=True)
    for error in dags.errors.values():
        streams.complain("warning", error)
    return dags


def load_dag(
    file: Path, dag_id: str | None, airflow_version: int | None, store: Location | None
) -> tuple[Dags, DAG]:
    dags = load_dags(file, airflow_version, store)
    choices = [dag_id] if dag_id else [name for name, dag in dags.items() if dag.parent_dag is None]
    if len(choices) > 1:
        raise AsyncflowError(f"{file} has several DAGs. Name one of {listing(choices, 20)}.")
    if not choices:
        raise AsyncflowError(
            f"{file} defines no DAG. If it has a @dag function, call that function."
        )
    dag = dags[choices[0]]
    dags.search_neighbours = True
    return dags, dag


def load_into_engine(
    file: Path,
    dag_id: str | None,
    airflow_version: int | None,
    store: Location | None,
    ignored_settings: list[str] | None,
    **engine_options: Any,
) -> tuple[Engine, DAG]:
    """An unopened engine for the file's DAGs, which resumes no stored run by itself."""
    from asyncflow.compat.settings.support import refuse_if_unsupported

    dags, dag = load_dag(file, dag_id, airflow_version, store)
    refuse_if_unsupported(dag, ignored_settings or ())
    return asyncflow.Engine(dags=dags, store=store, resume=False, **engine_options), dag


def _runs_on(store: Store, dag_id: str, day: str) -> list[str]:
    from asyncflow.store.history import runs_between

    try:
        start = datetime.combine(date.fromisoformat(day), time(), UTC).timestamp()
    except ValueError:
        return []
    return [row.run_id for row in runs_between(store, dag_id, start, start + 24 * 3600, 2)]


def find_run(store: Store, dag_id: str, run_id: str | None) -> RunSummary:
    for found in store.list_runs(dag_id, run_id=run_id, limit=1):
        return found
    if run_id and len(dated := _runs_on(store, dag_id, run_id)) == 1:
        return find_run(store, dag_id, dated[0])
    if run_id and store.list_runs(dag_id, limit=1):
        raise RunNotFound(
            f"`{dag_id}` has no run {run_id}. `asyncflow runs list {dag_id}` shows its runs."
        )
    raise RunNotFound(f"{store} has no run of `{dag_id}`.{did_you_mean(dag_id, store.dag_ids())}")


def resume_hint(given: Location | None, run: Run) -> str:
    with existing_store(given) as store:
        summary = find_run(store, run.dag_id, run.run_id)
    if summary.ended or summary.is_owned:
        return ""
    words = ["asyncflow", "runs", "resume", run.dag_id, run.run_id]
    if given:
        words += ["--store", str(store)]
    return f"\nUnless `serve` has its DAG, go on with: {shlex.join(words)}"


def with_run(
    given: Location | None, dag_id: str, run_id: str | None, action: Callable[[Run], Awaitable[T]]
) -> T:
    with existing_store(given) as store:
        summary = find_run(store, dag_id, run_id)

    async def act(engine: Engine) -> T:
        return await action(await engine.get_run(dag_id, summary.run_id))

    return with_engine(given, act)


def with_engine(given: Location | None, action: Callable[[Engine], Awaitable[T]]) -> T:
    """Do something to a store, in an engine that runs nothing."""
    from asyncflow.engine.api.blocking import run_in_new_loop

    async def main() -> T:
        async with asyncflow.Engine(store=_existing_location(given), resume=False) as engine:
            return await action(engine)

    try:
        return run_in_new_loop(main())
    except KeyboardInterrupt:
        raise SystemExit(130) from None

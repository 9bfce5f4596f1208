"""The front page and the lists of a large installation: python -m benchmarks.lists [URL]

The runs are copies, made in SQL, of real ones that have succeeded, failed and begun to wait. With a
URL it uses that empty PostgreSQL database.
"""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from statistics import median
from time import perf_counter

from asyncflow import DAG, Asset, EmptyOperator, Engine, Scheduler, Store, task, wait_for_signal
from asyncflow.store.database import Connection
from asyncflow.store.rows import TRY_COLUMNS, RunRow
from asyncflow.web import create_app
from benchmarks.hosting import TOKEN, chromium, hosted
from benchmarks.waiting import tidy

DAGS, RUNS, FAILED, WAITING = 2000, 1_000_000, 50_000, 5000
PAGES = {
    "The front page": "/",
    "DAGs by state, tag and owner, and sorted": "/?state=failed&tag=team7&owner=ann&sort=last",
    "DAGs by their next run": "/?sort=next",
    "Failed": "/attention/failed",
    "Late": "/attention/late",
    "Waiting for a person": "/attention/waiting",
    "Runs": "/runs",
    "Runs by state": "/runs?state=held",
    "Runs by label": "/runs?label=customer=c-17",
    "Assets": "/assets",
    "A DAG's grid": "/dags/dag7/grid",
}


@task
async def work(params: dict[str, str]) -> None:
    if params["ends"] == "failed":
        raise OSError("the disk is full")


def dag_number(number: int) -> DAG:
    tables = [Asset(f"table{number - back}") for back in (1, 2)]
    options = {"tags": [f"team{number % 40}"], "default_args": {"owner": "ann"}}
    when = {"schedule": "@daily" if number % 10 else tables, "start_date": datetime(2100, 1, 1)}
    with DAG(f"dag{number}", params={"ends": ""}, **options, **when) as dag:
        (
            work()
            >> wait_for_signal("go")
            >> EmptyOperator(task_id="end", outlets=[Asset(f"table{number}")])
        )
    return dag


async def make_models(store: str, dag: DAG) -> None:
    async with Engine(store=store, dags=[dag]) as engine:
        for name in "success", "failed", "waiting":
            await engine.start(dag, run_id=name, conf={"ends": name})
        await engine.signal(dag, "success", "go")
        while not all(run.is_parked or run.ended for run in await engine.store.alist_runs()):
            await asyncio.sleep(0.1)


def copy_it(db: Connection, run_id: str, first: int, last: int) -> None:
    """They are spread over the DAGs, one a minute, and a customer has ten."""
    model = f"(SELECT id FROM runs WHERE dag_id = 'dag1' AND run_id = '{run_id}')"
    numbers = (
        f"WITH RECURSIVE ns(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM ns WHERE n < {last})"
    )
    moved = {name: f"{name} - ({RUNS} - n) * 60" for name in ("logical_time", "created", "ended")}
    own = {"id": "n + 10", "dag_id": f"'dag' || (n - n / {DAGS} * {DAGS})", "run_id": "'r' || n"}
    own["labels"] = """'{"customer": "c-' || (n / 10) || '"}'"""
    columns = {name: name for name in RunRow._fields[:-1]} | own | moved
    for insert in (
        f"runs ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM ns, runs "
        f"WHERE id = {model}",
        "labels SELECT 'customer', 'c-' || (n / 10), n + 10 FROM ns",
        f"tries ({TRY_COLUMNS}) SELECT n + 10, {TRY_COLUMNS.removeprefix('run, ')} FROM ns, tries "
        f"WHERE run = {model}",
        f"events SELECT n + 10, number, data FROM ns, events WHERE run = {model}",
    ):
        db.execute(f"{numbers} INSERT INTO {insert}")


@asynccontextmanager
async def installation(store: str) -> AsyncIterator[str]:
    dags = [*map(dag_number, range(DAGS))]
    await make_models(store, dags[1])
    ends = {"success": RUNS - FAILED - WAITING, "waiting": RUNS - FAILED, "failed": RUNS}
    with Store(store) as stored:
        for (name, last), before in zip(ends.items(), [0, *ends.values()], strict=False):
            stored.database.write(partial(copy_it, run_id=name, first=before + 1, last=last))
        if stored.database.is_shared:
            tidy(store)
    engine = Engine(store=store, dags=dags)
    async with engine, Scheduler(engine, dags), hosted(create_app(engine, token=TOKEN)) as url:
        yield url


async def main(store: str) -> None:
    print(f"| With {DAGS:,} DAGs and {RUNS:,} runs | At first | Median |\n| --- | --- | --- |")
    async with installation(store) as url, chromium() as browser:
        page = await browser.new_page(extra_http_headers={"authorization": f"Bearer {TOKEN}"})
        await page.goto(f"{url}/activity")
        for title, path in PAGES.items():
            times = []
            for _ in range(5):
                await page.goto("about:blank")
                start = perf_counter()
                if (answer := await page.goto(url + path)) is None or not answer.ok:
                    raise RuntimeError(f"{path} does not open")
                times.append(perf_counter() - start)
            print(f"| {title} | {times[0]:.2f} s | {median(times):.2f} s |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(sys.argv[1] if sys.argv[1:] else f"{folder}/state.db"))

"""Indexes a source of any size in flat memory, and on later days fetches only what has changed.

    python -m examples.pipeline http://127.0.0.1:9000 2027-01-01

It needs httpx. The source lists its documents at /documents?after=CURSOR, as `entries` and the
`next` cursor, and has each at /documents/ID. After a crash, the same command goes on.
"""

import asyncio
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import closing
from datetime import timedelta
from typing import Any, NamedTuple

import httpx

from asyncflow import DAG, Cache, Engine, Resource, task

INDEX = "index.db"
A_MONTH = timedelta(days=30)


class Entry(NamedTuple):
    id: int
    version: int


class Row(NamedTuple):
    id: int
    version: int
    title: str
    words: int


@task
async def discover(
    task_state_store: Any = None, source: httpx.AsyncClient = Resource()
) -> AsyncIterator[Entry]:
    cursor = await task_state_store.aget("cursor", "")
    while True:
        response = await source.get("/documents", params={"after": cursor})
        page = response.raise_for_status().json()
        for entry in page["entries"]:
            yield Entry(**entry)
        if not (cursor := page["next"]):
            return
        await task_state_store.aset("cursor", cursor)


@task(cache=Cache(key=lambda entry: entry, ttl=A_MONTH), max_active_tis_per_dagrun=8)
async def download(entry: Entry, source: httpx.AsyncClient = Resource()) -> tuple[Entry, str]:
    return entry, (await source.get(f"/documents/{entry.id}")).raise_for_status().text


@task(cache=Cache(key=lambda document: document[0], ttl=A_MONTH))
async def parse(document: tuple[Entry, str]) -> Row:
    entry, text = document
    return Row(*entry, text.partition("\n")[0], len(text.split()))


@task(max_active_tis_per_dagrun=1)
def upsert(rows: list[Row]) -> None:
    with closing(sqlite3.connect(INDEX)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS documents (id PRIMARY KEY, version, title, words)")
        db.executemany(
            "INSERT INTO documents VALUES (?1, ?2, ?3, ?4) ON CONFLICT (id) DO UPDATE "
            "SET version = ?2, title = ?3, words = ?4 WHERE version != ?2",
            rows,
        )


SAFE_TO_REPEAT = {"retries": 3, "retry_delay": 1, "on_interrupt": "rerun"}
with DAG("index", default_args=SAFE_TO_REPEAT) as index:
    rows = parse.expand(document=download.expand(entry=discover()))
    upsert.expand(rows=rows.batch(64, max_wait=2))


async def main(url: str, day: str) -> int:
    async with (
        httpx.AsyncClient(base_url=url) as source,
        Engine(store="pipeline.db", resources={"source": source}) as engine,
    ):
        run = await engine.run(index, run_id=day)
    print(run.state, run.reason)
    return int(run.state != "success")


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))

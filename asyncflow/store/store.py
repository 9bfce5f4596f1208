"""A store: reading it from any thread, and keeping its Variables, Connections and pools."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from asyncflow.core.errors import ArgumentError, RunNotFound, StoreError
from asyncflow.core.events import Event, LogEntry
from asyncflow.core.values import Undecodable
from asyncflow.store import codec, owners, sqlite, writes
from asyncflow.store.events import read_events
from asyncflow.store.graphs import Shape, read_shape
from asyncflow.store.rows import RunRow, TryRow, check_key
from asyncflow.store.sealing import Seal

Kind = Literal["variable", "connection", "pool", "state"]
# Never one that a DAG has yet to use, nor an asset's latest, from which ids go on.
_PRUNE_UPDATES = (
    "DELETE FROM asset_updates WHERE time < ? "
    "AND id < (SELECT max(id) FROM asset_updates AS same WHERE same.key = asset_updates.key) "
    "AND NOT EXISTS (SELECT 1 FROM schedules WHERE last_update < id AND about IS NOT NULL)"
)
_RUNS = "SELECT *, (SELECT coalesce(max(number), 0) FROM events WHERE run = runs.id) FROM runs"


class Setting(NamedTuple):
    value: str
    description: str | None = None


class RunSummary(NamedTuple):
    """Times are seconds since the Unix epoch."""

    dag_id: str
    run_id: str
    state: str
    reason: str
    logical_time: float
    created: float
    ended: float | None
    is_owned: bool
    """An engine that is alive is running it. An unfinished run without one waits to be resumed."""


class Store:
    """Its methods block briefly. Reads never wait for a write."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path) or os.fspath(path) in ("", ":memory:"):
            raise ArgumentError("A store is the path of a SQLite file. For none, leave it out.")
        self.path = Path(path).expanduser().resolve()
        self.seal = Seal(self.path, self._any_secret)
        self._lock = threading.RLock()
        self._reader: sqlite3.Connection | None = None
        sqlite.prepare(self.path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """A later read opens it again, so that logs can be read once the engine has closed."""
        with self._lock:
            if self._reader:
                self._reader.close()
            self._reader = None

    def __del__(self) -> None:
        if reader := vars(self).get("_reader"):
            reader.close()

    def query(self, sql: str, *args: object) -> list[Any]:
        with self._lock, sqlite.explained(self.path):
            self._reader = self._reader or sqlite.connect(self.path)
            return self._reader.execute(sql, args).fetchall()

    @contextmanager
    def own_connection(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        """One transaction, for a write or for a long read."""
        with (
            sqlite.explained(self.path),
            closing(sqlite.connect(self.path)) as db,
            sqlite.transaction(db, kind),
        ):
            yield db

    def runs(self, where: str, *args: object) -> list[RunRow]:
        return [RunRow(*row) for row in self.query(f"{_RUNS} WHERE {where}", *args)]

    def find_run(self, dag_id: str, run_id: str) -> RunRow | None:
        return next(iter(self.runs("dag_id = ? AND run_id = ?", dag_id, run_id)), None)

    def list_runs(
        self,
        dag_id: str | None = None,
        *,
        state: str | None = None,
        run_id: str | None = None,
        limit: int = 20,
    ) -> list[RunSummary]:
        """The newest first."""
        given = {
            k: v
            for k, v in {"dag_id": dag_id, "state": state, "run_id": run_id}.items()
            if v is not None
        }
        where = " AND ".join(f"{name} = ?" for name in given) or "TRUE"
        return [
            RunSummary(
                r.dag_id,
                r.run_id,
                r.state,
                r.reason,
                r.logical_time,
                r.created,
                r.ended,
                self.is_alive(r.owner),
            )
            for r in self.runs(f"{where} ORDER BY id DESC LIMIT ?", *given.values(), limit)
        ]

    def dag_ids(self) -> list[str]:
        return [name for (name,) in self.query("SELECT DISTINCT dag_id FROM runs")]

    def shape_of(self, dag_id: str, run_id: str) -> Shape:
        """The graph as it was for a run."""
        sql = "SELECT data FROM graphs JOIN runs ON graph = hash WHERE dag_id = ? AND run_id = ?"
        for (data,) in self.query(sql, dag_id, run_id):
            return read_shape(data)
        raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")

    def is_alive(self, owner: str | None) -> bool:
        return owners.is_alive(self.path, owner)

    def load(self, run: int) -> tuple[RunRow, bytes, list[TryRow], list[Event]] | None:
        """A run, its graph, its tries and its events, as of one moment."""
        with self.own_connection("DEFERRED") as db:
            if (found := db.execute(f"{_RUNS} WHERE id = ?", (run,)).fetchone()) is None:
                return None
            row = RunRow(*found)
            (graph,) = db.execute("SELECT data FROM graphs WHERE hash = ?", (row.graph,)).fetchone()
            tries = db.execute(
                "SELECT * FROM tries WHERE run = ? ORDER BY task_id, map_index, number", (run,)
            )
            batches = db.execute("SELECT data FROM events WHERE run = ? ORDER BY number", (run,))
            events = read_events(row.dag_id, row.run_id, (data for (data,) in batches))
            return row, graph, [TryRow(*each) for each in tries], events

    def instances(self, run: int, task_id: str) -> list[TryRow]:
        """The latest row of each of a task's instances, and first that of a mapped task itself."""
        rows = self.query(
            "SELECT * FROM tries WHERE run = ? AND task_id = ? ORDER BY map_index, number",
            run,
            task_id,
        )
        return list({row.map_index: row for row in map(TryRow._make, rows)}.values())

    def count_states(self, run: int) -> list[tuple[str, str | None, int | None, int]]:
        """By task and state, how many instances. A mapped task's own row gives its size."""
        same = "run = t.run AND task_id = t.task_id AND map_index = t.map_index"
        sql = (
            "SELECT task_id, state, size, count(*) FROM tries t WHERE run = ? AND NOT EXISTS "
            f"(SELECT 1 FROM tries WHERE {same} AND number > t.number) GROUP BY 1, 2, 3"
        )
        with self.own_connection("DEFERRED") as db:
            return db.execute(sql, (run,)).fetchall()

    def log(
        self, source: Sequence[object], after: int = 0, limit: int = 1000
    ) -> list[tuple[int, LogEntry]]:
        """A page of a try's entries, each with the id that continues from it."""
        where = "run = ? AND task_id = ? AND map_index = ? AND number = ? AND id > ?"
        rows = self.query(
            f"SELECT id, time, level, text FROM logs WHERE {where} ORDER BY id LIMIT ?",
            *source,
            after,
            limit,
        )
        return [(position, LogEntry(*entry)) for position, *entry in rows]

    def log_backwards(
        self, source: Sequence[object], before: int
    ) -> Iterator[tuple[int, LogEntry]]:
        sql = (
            "SELECT id, time, level, text FROM logs WHERE run = ? AND task_id = ? "
            "AND map_index = ? AND number = ? AND id < ? ORDER BY id DESC LIMIT 16"
        )
        while rows := self.query(sql, *source, before):
            yield from ((position, LogEntry(*entry)) for position, *entry in rows)
            before = rows[-1][0]

    def whole_log(self, source: Sequence[object]) -> list[LogEntry]:
        return [entry for _, entry in self.log(source, limit=2**62)]

    def prune(
        self, older_than: timedelta, dag_id: str | None = None, *, dry_run: bool = False
    ) -> int:
        """Delete the runs that ended longer ago than this, with their logs. Returns how many."""
        where = "ended < ? AND owner IS NULL AND (? IS NULL OR dag_id = ?)"
        args = (time.time() - older_than.total_seconds(), dag_id, dag_id)
        ids = [run for (run,) in self.query(f"SELECT id FROM runs WHERE {where}", *args)]
        for start in () if dry_run else range(0, len(ids), 100):  # Engines get their turns between.
            with self.own_connection() as db:
                for run in ids[start : start + 100]:
                    if db.execute(
                        f"DELETE FROM runs WHERE id = ? AND {where}", (run, *args)
                    ).rowcount:
                        for table in ("tries", "events", "signals", "logs", "requests"):
                            db.execute(f"DELETE FROM {table} WHERE run = ?", (run,))
        if not dry_run:
            with self.own_connection() as db:
                db.execute("DELETE FROM graphs WHERE hash NOT IN (SELECT graph FROM runs)")
                if dag_id is None:
                    db.execute(_PRUNE_UPDATES, args[:1])
        return len(ids)

    def pack(self, value: list[Any], *, is_secret: bool) -> bytes:
        data = codec.encode(value)
        return codec.encode({"sealed": self.seal.close(data)}) if is_secret else data

    def unpack(self, data: bytes) -> Any:
        """The list that was packed, or an `Undecodable`."""
        value = codec.decode_or_mark(data)
        try:
            return (
                codec.decode_or_mark(self.seal.open(value["sealed"]))
                if isinstance(value, dict)
                else value
            )
        except StoreError as error:
            return Undecodable(str(error).rstrip("."))

    def get(self, kind: Kind, name: str) -> str | None:
        """A Variable's value, a Connection's URI or JSON, or a pool's size."""
        for (value,) in self.query(
            "SELECT value FROM settings WHERE kind = ? AND name = ?", kind, name
        ):
            return (
                str(value)
                if kind == "pool"
                else self.seal.open(value).decode("utf-8", "surrogateescape")
            )
        return None

    def _any_secret(self) -> str | None:
        rows = self.query("SELECT value FROM settings WHERE kind != 'pool' LIMIT 1")
        return rows[0][0] if rows else None

    def sealed_secrets(self) -> list[tuple[str, str, str]]:
        """The kind, name and encrypted value of each Variable and Connection."""
        return self.query(
            "SELECT kind, name, value FROM settings WHERE kind IN ('variable', 'connection')"
        )

    def names(self, kind: Kind) -> dict[str, str | None]:
        """Each with its description."""
        return dict(
            self.query("SELECT name, description FROM settings WHERE kind = ? ORDER BY name", kind)
        )

    def pool_sizes(self) -> dict[str, int]:
        return {
            name: int(size)
            for name, size in self.query("SELECT name, value FROM settings WHERE kind = 'pool'")
        }

    def sealed(self, kind: Kind, setting: Setting | None) -> Setting | None:
        if setting is None or kind == "pool":
            return setting
        return setting._replace(
            value=self.seal.close(setting.value.encode("utf-8", "surrogateescape")).decode()
        )

    def put(self, kind: Kind, settings: Mapping[str, Setting | None]) -> None:
        """All of them or none. `None` deletes."""
        for name in settings:
            check_key(name)
        sealed = {name: self.sealed(kind, setting) for name, setting in settings.items()}
        with self.own_connection() as db:
            for name, setting in sealed.items():
                writes.put_setting(db, kind, name, setting)

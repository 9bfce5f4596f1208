"""A store: reading it from any thread, and keeping its Variables, Connections and pools."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from typing import Any, Literal, NamedTuple, Protocol, Self

from asyncflow.core.errors import ArgumentError, RunNotFound, UnserializableValue
from asyncflow.core.events import Event, LogEntry
from asyncflow.core.states import DagRunState
from asyncflow.graph.arguments import at_least, convert, optional, seconds
from asyncflow.graph.ids import UNBOUND
from asyncflow.runtime.calls import awaitable
from asyncflow.runtime.run_options import label_pairs
from asyncflow.store import listing, pruning, streams, writes
from asyncflow.store.codec import LARGEST_VALUE, Codec
from asyncflow.store.database import Connection, is_postgres, open_database
from asyncflow.store.events import read_events
from asyncflow.store.graphs import Shape, read_shape, unbound_shape
from asyncflow.store.mirror import Mirror
from asyncflow.store.rows import (
    TRY_COLUMNS,
    RunRow,
    StateCount,
    TryRow,
    check_name,
    listed,
    storable,
)
from asyncflow.store.sealing import Seal

Kind = Literal["variable", "connection", "pool", "state"]
EVENT_COUNT = "(SELECT coalesce(max(number), 0) FROM events WHERE run = runs.id)"
EVERY_DAG = (  # It steps from one id to the next in an index. The last is NULL.
    "WITH RECURSIVE dags(name) AS (SELECT min(dag_id) FROM runs UNION ALL "
    "SELECT (SELECT min(dag_id) FROM runs WHERE dag_id > name) FROM dags WHERE name IS NOT NULL)"
)
RUN_COLUMNS = f"runs.*, {EVENT_COUNT}"
_RUNS = f"SELECT {RUN_COLUMNS} FROM runs"
_TRIES = f"SELECT {TRY_COLUMNS} FROM tries"
_UNSETTLED = (
    "is_settled IS NULL AND NOT EXISTS (SELECT 1 FROM tries WHERE run = t.run "
    "AND task_id = t.task_id AND map_index = t.map_index AND is_settled)"
)
_LATEST_EVENTS = 4096
PAUSE_IN_PRUNING = 0.002
"""Seconds between its steps, in which engines get their turns."""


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
    is_parked: bool
    """It only waits, and an engine will take it when there is more to do."""
    labels: dict[str, str]
    tenant: str | None
    key: int
    """Later runs have higher ones."""


class HasIds(Protocol):
    @property
    def dag_id(self) -> str: ...

    @property
    def run_id(self) -> str: ...


def _as_bytes(text: str) -> bytes:
    """Bytes that are not UTF-8, as from a file's name, come back as they were."""
    if len(text) > LARGEST_VALUE:
        raise UnserializableValue(f"A store keeps texts of up to {LARGEST_VALUE:,} characters.")
    with suppress(UnicodeEncodeError):
        data = text.encode("utf-8", "surrogateescape")
        if text.isascii() or data.decode("utf-8", "surrogateescape") == text:
            return data
    raise UnserializableValue("With a store, a value must be Unicode text, with no lone surrogate.")


def _decrypted(seal: Seal, kind: str, stored: str) -> str:
    return stored if kind == "pool" else seal.open(stored).decode("utf-8", "surrogateescape")


class StoredRun(NamedTuple):
    row: RunRow
    shape: Shape
    tries: list[TryRow]
    events: list[Event]
    """The latest."""
    settled: list[streams.Stretch]
    """The instances that `tries` leaves out."""
    streams: dict[str, int]
    """How many items each has."""
    batches: dict[str, Iterable[list[int]]]


class Store:
    """Its methods block briefly, and have awaitable forms. Reads never wait for a write."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.database = open_database(location)
        self.location = self.database.location
        """Its path, or its URL with any password. `str(store)` has none."""
        weakref.finalize(self, self.database.close)
        self.seal = Seal(self.database.key_file, self._any_secret)
        self.codec = Codec(self.seal)
        self.mirror = Mirror(self.database.query, partial(_decrypted, self.seal))
        """An engine loads it, and keeps it up to date."""

    def __str__(self) -> str:
        return self.database.name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """A later read opens it again, so that logs can be read once the engine has closed."""
        self.database.close()

    def query(self, sql: str, *args: object) -> list[Any]:
        """Nothing is stored under a name that is not Unicode, so one finds nothing."""
        return self.database.query(sql, [storable(a) if type(a) is str else a for a in args])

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
        labels: Mapping[str, str] | None = None,
        limit: int = 20,
        before: HasIds | None = None,
    ) -> list[RunSummary]:
        """The newest first. `before` is the last run of the page before."""
        state = convert("state", state, optional(lambda name: DagRunState(name).value))
        given = {"dag_id": dag_id, "state": state, "run_id": run_id}
        columns = {name: value for name, value in given.items() if value is not None}
        wanted = convert("labels", labels or {}, label_pairs)
        page = self._key_of(before), min(convert("limit", limit, at_least(0)), 2**62)
        keys = listing.keys(self.query, columns, wanted, *page)
        rows = self.runs(f"id IN ({listed(keys)}) ORDER BY id DESC") if keys else []
        is_alive = cache(self.is_alive)
        return [
            RunSummary(
                *(r.dag_id, r.run_id, r.state, r.reason, r.logical_time, r.created, r.ended),
                *(is_alive(r.owner), r.is_parked, r.label_pairs, r.tenant or None, r.id),
            )
            for r in rows
        ]

    def _key_of(self, run: HasIds | None) -> int:
        if run is None or isinstance(run, RunSummary):
            return run.key if run else 2**62
        if not (hasattr(run, "dag_id") and hasattr(run, "run_id")):
            raise ArgumentError(f"`before` is the last run of the page before, not {run!r}.")
        if (row := self.find_run(run.dag_id, run.run_id)) is None:
            raise RunNotFound(f"The DAG `{run.dag_id}` has no run {run.run_id}.")
        return row.id

    def dag_ids(self) -> list[str]:
        sql = f"{EVERY_DAG} SELECT name FROM dags WHERE name IS NOT NULL"
        return [name for (name,) in self.query(sql)]

    def shape_of(self, dag_id: str, run_id: str) -> Shape:
        """The graph as it was for a run."""
        sql = (
            "SELECT data FROM runs LEFT JOIN graphs ON hash = graph WHERE dag_id = ? AND run_id = ?"
        )
        for (data,) in self.query(sql, dag_id, run_id):
            return read_shape(data) if data else unbound_shape(dag_id)
        raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")

    def is_alive(self, owner: str | None) -> bool:
        return self.database.is_alive(owner)

    def load(self, run: int) -> StoredRun | None:
        """Read a whole run from one consistent snapshot."""

        def read(db: Connection) -> tuple[Any, ...] | None:
            if (found := db.execute(f"{_RUNS} WHERE id = ?", (run,)).fetchone()) is None:
                return None
            row = RunRow(*found)
            graph = db.execute("SELECT data FROM graphs WHERE hash = ?", (row.graph,)).fetchone()
            shape = unbound_shape(row.dag_id) if row.graph == UNBOUND else read_shape(graph[0])
            feeds = shape.feeds()
            settled = streams.settled(db, run) if feeds else []
            where = f"run = ? AND {_UNSETTLED}" if settled else "run = ?"
            tries = db.execute(f"{_TRIES} t WHERE {where} ORDER BY 2, 3, 4", (run,)).fetchall()
            sql = "SELECT number, data FROM events WHERE run = ? AND number > ? ORDER BY number"
            events = db.execute(sql, (run, row.events - _LATEST_EVENTS)).fetchall()
            sizes = {name: streams.size_of(db, run, name) for name in feeds if not feeds[name]}
            batches = {name: streams.batches(db, run, name) for name in feeds if feeds[name]}
            return row, shape, tries, events, settled, sizes, batches

        if (found := self.database.read(read)) is None:
            return None
        row, shape, tries, events, *rest = found
        events = read_events(row.dag_id, row.run_id, events)
        return StoredRun(row, shape, [TryRow(*each) for each in tries], events, *rest)

    def inputs_of(self, run: int) -> bytes | None:
        rows = self.query("SELECT data FROM inputs WHERE run = ?", run)
        return rows[0][0] if rows else None

    def secrets_of(self, run: int) -> list[bytes]:
        return [data for (data,) in self.query("SELECT data FROM secrets WHERE run = ?", run)]

    def instances(self, run: int, task_id: str) -> list[TryRow]:
        """The latest row of each of a task's instances, and first that of a mapped task itself."""
        rows = self.query(
            f"{_TRIES} WHERE run = ? AND task_id = ? ORDER BY map_index, number",
            run,
            task_id,
        )
        return list({row.map_index: row for row in map(TryRow._make, rows)}.values())

    def count_states(self, run: int) -> list[StateCount]:
        same = "run = t.run AND task_id = t.task_id AND map_index = t.map_index"
        sql = (
            "SELECT task_id, map_index >= 0, state, number > cleared_at, size, count(*) "
            "FROM tries t WHERE run = ? AND NOT EXISTS "
            f"(SELECT 1 FROM tries WHERE {same} AND number > t.number) GROUP BY 1, 2, 3, 4, 5"
        )
        rows = self.database.read(lambda db: db.execute(sql, (run,)).fetchall())
        return [StateCount(*row) for row in rows]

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
        self, older_than: timedelta | float, dag_id: str | None = None, *, dry_run: bool = False
    ) -> int:
        """Delete the runs that ended longer ago than this, with their logs. Returns how many."""
        before = time.time() - convert("older_than", older_than, seconds)
        if dry_run:
            return pruning.count(self.database, before, dag_id)
        deleted = 0
        for count in pruning.steps(self.database, before, dag_id):
            deleted += count
            time.sleep(PAUSE_IN_PRUNING)
        return deleted

    def get(self, kind: Kind, name: str) -> str | None:
        """A Variable's value, a Connection's URI or JSON, or a pool's size."""
        for (value,) in self.query(
            "SELECT value FROM settings WHERE kind = ? AND name = ?", kind, name
        ):
            return _decrypted(self.seal, kind, value)
        return None

    def _any_secret(self) -> str | None:
        if self.mirror.stands_in:
            entries = self.mirror.entries.items()
            return next((entry.stored for (kind, _), entry in entries if kind != "pool"), None)
        encrypted = "kind IN ('variable', 'connection', 'state', 'key')"
        rows = self.query(f"SELECT value FROM settings WHERE {encrypted} LIMIT 1")
        return rows[0][0] if rows else None

    def names(self, kind: Kind) -> dict[str, str | None]:
        """Each with its description."""
        return dict(
            self.query("SELECT name, description FROM settings WHERE kind = ? ORDER BY name", kind)
        )

    def pool_sizes(self) -> dict[str, int]:
        rows = self.query("SELECT name, value FROM settings WHERE kind = 'pool'")
        return {name: int(size) for name, size in rows}

    def sealed(self, kind: Kind, setting: Setting | None) -> Setting | None:
        """The setting as it is stored. Raises for a value that could not be read back."""
        if setting is None:
            return None
        value, description = setting
        if not (isinstance(value, str) and isinstance(description, str | None)):
            raise ArgumentError(f"A {kind}'s value and description are text.")
        if kind == "pool":
            value = str(convert("slots", value, at_least(-1)))
        else:
            value = self.seal.close(_as_bytes(value)).decode()
        return Setting(value, description and storable(description))

    def put(self, kind: Kind, settings: Mapping[str, Setting | None]) -> None:
        """All of them or none. `None` deletes."""
        for name in settings:
            check_name(name)
        sealed = {name: self.sealed(kind, setting) for name, setting in settings.items()}
        self.database.write(partial(self.put_sealed, kind=kind, settings=sealed))
        if self.mirror.is_loaded:
            self.mirror.refresh()

    def put_sealed(
        self, db: Connection, kind: Kind, settings: Mapping[str, Setting | None]
    ) -> None:
        for name, setting in settings.items():
            writes.put_setting(db, kind, name, setting)
        if kind != "state":
            self.database.announce_settings(db)

    def require_key(self) -> None:
        """Check the key against the store, so that no machine encrypts what others cannot read."""
        if self._any_secret() is None:
            sample = self.seal.close(b"").decode()
            self.database.write(lambda db: writes.put_key_sample(db, sample))
        self.seal.open(self._any_secret() or "")

    def copy_to(self, url: str) -> dict[str, int]:
        """Into an empty PostgreSQL store, with its key. Returns each table's number of rows."""
        if self.database.is_shared or not is_postgres(url):
            raise ArgumentError("A store is copied from a SQLite file to a postgresql:// URL.")
        with Store(url) as target:
            from asyncflow.store.postgres.copying import copy_store

            return copy_store(self, target, target.database)  # type: ignore[arg-type]

    alist_runs, aprune, acopy_to = awaitable(list_runs), awaitable(prune), awaitable(copy_to)
    anames, aget, aput = awaitable(names), awaitable(get), awaitable(put)

"""The statements that change a store. Each runs inside its caller's transaction."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from operator import itemgetter, length_hint
from typing import Any, NamedTuple

from msgspec import Struct, json

from asyncflow.graph.ids import UNBOUND
from asyncflow.runtime.run_info import RunInfo
from asyncflow.store.database import Connection
from asyncflow.store.rows import TRY_COLUMNS, TryRow

Statement = tuple[str, Sequence[Any]]
NOT_TAKEN = "no engine has taken it yet"
_MOST_ROWS = 512
_MOST_BYTES = 100_000_000  # PostgreSQL takes no message of over 1 GB.
_last = itemgetter(-1)
_KEPT_IF_NULL = ("detail", "xcoms")
_TRY_UPDATES = ", ".join(
    f"{name} = coalesce(excluded.{name}, tries.{name})"
    if name in _KEPT_IF_NULL
    else f"{name} = excluded.{name}"
    for name in TryRow._fields[4:]
)
TRIES = (
    f"INSERT INTO tries ({TRY_COLUMNS}) VALUES %s ON CONFLICT (run, task_id, map_index, number) "
    f"DO UPDATE SET {_TRY_UPDATES}"
)
_RARE = slice(TryRow._fields.index("size"), TryRow._fields.index("outcome"))
_AS_USUAL = None, False, None, None, None
"""What most tries have in those columns. sqlite3 binds each ten times slower than a number."""
_USUAL_TRY = ", ".join(["?"] * _RARE.start + ["NULL, FALSE, NULL, NULL, NULL"] + ["?"] * 6)
LOGS = "INSERT INTO logs (run, task_id, map_index, number, time, level, text) VALUES %s"
EVENTS = "INSERT INTO events VALUES %s"
ITEMS = "INSERT INTO items VALUES %s"
SECRETS = "INSERT INTO secrets (run, data) VALUES %s"
CACHE = (
    "INSERT INTO cache VALUES %s ON CONFLICT (key) DO UPDATE "
    "SET run = excluded.run, expires = excluded.expires, data = excluded.data"
)
RUNS = (
    "UPDATE runs SET state = column2, reason = column3, "
    "started = CAST(column4 AS DOUBLE PRECISION), ended = CAST(column5 AS DOUBLE PRECISION), "
    "deadline = CAST(column6 AS DOUBLE PRECISION), stop = column7, owed = column8, "
    "keeps_room = CAST(column9 AS BOOLEAN) "
    "FROM (VALUES %s) AS changed WHERE id = CAST(column1 AS BIGINT)"
)
_INSERT_RUNS = (
    "INSERT INTO runs (dag_id, run_id, run_type, logical_time, created, deadline, owner, parent, "
    "graph, dag_version, tenant, start_at, wake_at, state, version, reason, labels) {} "
    "ON CONFLICT DO NOTHING RETURNING id, dag_id, run_id"
)
_NEW_RUNS = _INSERT_RUNS.format("VALUES %s")
# A join with `enqueued` might change the order of the rows, and so that of their keys.
_NEW_RUNS_UNLESS_ENQUEUED = _INSERT_RUNS.format(
    "SELECT column2, column3, column4, column5::FLOAT, column6::FLOAT, column7::FLOAT, column8, "
    "column9::BIGINT, column10, column11, column12, column13::FLOAT, column14::FLOAT, column15, "
    "column16::BIGINT, column17, column18 FROM (VALUES %s) AS new "
    "WHERE (SELECT 1 FROM enqueued WHERE column1::BOOLEAN AND dag_id = column2 LIMIT 1) IS NULL"
)
# Those that have just been inserted, whose keys are not known yet. See `_mark_of`.
_MARKED = (
    "FROM (VALUES %s) AS new CROSS JOIN runs WHERE dag_id = column1 AND run_id = column2 "
    "AND created = CAST(column3 AS DOUBLE PRECISION)"
)
_NEW_KEYS = f"SELECT id, dag_id, run_id {_MARKED}"  # Another engine may have them by now.
_OF_NEW_RUNS = f"{_MARKED} AND coalesce(owner, '') = column4"
_NEW_INPUTS = f"INSERT INTO inputs SELECT id, column5 {_OF_NEW_RUNS} ON CONFLICT DO NOTHING"
_NEW_LABELS = (
    f"INSERT INTO labels SELECT column5, column6, id {_OF_NEW_RUNS} ON CONFLICT DO NOTHING"
)
INPUTS = "INSERT INTO inputs VALUES %s ON CONFLICT (run) DO UPDATE SET data = excluded.data"
GRAPHS_OF_RUNS = (
    "UPDATE runs SET version = version + 1, graph = column2, dag_version = column3 "
    "FROM (VALUES %s) AS changed WHERE id = CAST(column1 AS BIGINT)"
)
# Unless it has been sent a signal or a message after the last ones that its engine has seen.
PARK = (
    "UPDATE runs SET wake_at = CAST(column2 AS DOUBLE PRECISION), "
    "awaits_people = CAST(column5 AS BOOLEAN) "
    "FROM (VALUES %s) AS parked WHERE id = CAST(column1 AS BIGINT) "
    "AND NOT EXISTS (SELECT 1 FROM signals WHERE run = runs.id AND id > CAST(column3 AS BIGINT)) "
    "AND NOT EXISTS (SELECT 1 FROM messages WHERE run = runs.id AND id > CAST(column4 AS BIGINT))"
)
RELEASE = "UPDATE runs SET version = version + 1, owner = NULL WHERE id IN (%s)"
TOUCH = "UPDATE runs SET version = version + 1 WHERE id IN (%s)"


@cache
def _text(sql: str, row: str, count: int) -> str:
    return sql % ", ".join([f"({row})"] * count)


def _statement(sql: str, rows: Sequence[tuple[Any, ...]]) -> Statement:
    if sql is TRIES and all(row[_RARE] == _AS_USUAL for row in rows):
        marks, rows = _USUAL_TRY, [row[: _RARE.start] + row[_RARE.stop :] for row in rows]
    else:
        marks = ", ".join("?" * len(rows[0]))
    return _text(sql, marks, len(rows)), [*chain.from_iterable(rows)]


def _weight(rows: Sequence[Sequence[Any]]) -> int:
    """Whatever may be large is in the last column."""
    return sum(map(length_hint, map(_last, rows)))


class Rows(Struct):
    """One of the statements above, for many rows. Each begins with its run's key."""

    sql: str
    rows: Sequence[tuple[Any, ...]]

    def __call__(self, db: Connection) -> None:
        for statement in self.statements():
            db.execute(*statement)

    def statements(self) -> Iterator[Statement]:
        """Many to a statement: `executemany` would wait for the GIL again after each one."""
        rows, start = self.rows, 0
        while left := len(rows) - start:
            count = min(_MOST_ROWS, 1 << left.bit_length() - 1)  # Few sizes, so all stay compiled.
            while count > 1 and _weight(rows[start : start + count]) > _MOST_BYTES:
                count //= 2
            yield _statement(self.sql, rows[start : start + count])
            start += count


class Answer:
    """The rows that some statements return, to be read once their commit has been made.

    So they cost PostgreSQL no round trip under a lock. Should the connection break before they
    have come, the `lookup` finds the same.
    """

    def __init__(
        self,
        db: Connection,
        statements: Iterable[Statement],
        lookup: Callable[[], Iterable[Statement]],
    ) -> None:
        self.lookup = lookup
        self.rows: list[Any] = []
        if (awaited := getattr(db, "answers", None)) is None:
            self.read(db, statements)
        else:
            awaited.append((self, [db.execute(*each) for each in statements]))

    def read(self, db: Connection, statements: Iterable[Statement]) -> None:
        self.rows = [row for each in statements for row in db.execute(*each).fetchall()]


class Later(Struct):
    """A result that needs an `Answer`."""

    get: Callable[[], Any]


def add_samples(db: Connection) -> None:
    """Write harmless rows. If even these are refused, the store is at fault and not the data."""
    db.execute(
        "INSERT INTO runs (id, dag_id, run_id, run_type, logical_time, created, graph, state, "
        "reason, version) VALUES (0, '', '', '', 0, 0, '', '', '', 0)"
    )
    Rows(TRIES, [(0, "", -1, 0, None, "", 0, 0, 0, None, False, *[None] * 9)])(db)
    Rows(EVENTS, [(0, 0, b"")])(db)
    Rows(LOGS, [(0, "", -1, 0, 0, "", "")])(db)


def drop_instances(db: Connection, run: int, task_id: str, first_index: int) -> None:
    for table in ("tries", "logs"):
        db.execute(
            f"DELETE FROM {table} WHERE run = ? AND task_id = ? AND map_index >= ?",
            (run, task_id, first_index),
        )


def drop_items(db: Connection, run: int, feed: str) -> None:
    db.execute("DELETE FROM items WHERE run = ? AND feed = ?", (run, feed))


def drop_expired_entries(db: Connection, now: float) -> None:
    some = "SELECT key FROM cache WHERE expires < ? LIMIT 100000"
    db.execute(f"DELETE FROM cache WHERE key IN ({some})", (now,))


def put_graph(db: Connection, hash: str, data: bytes) -> None:
    """A large one is not sent unless it is new."""
    known = "SELECT 1 FROM graphs WHERE hash = ?"
    if len(data) < 65536 or not db.execute(known, (hash,)).fetchone():
        db.execute("INSERT INTO graphs VALUES (?, ?) ON CONFLICT DO NOTHING", (hash, data))


class NewRun(Struct):
    run: RunInfo
    owner: str | None
    graph: tuple[str, bytes] | None
    inputs: bytes | None
    gives_way: bool = False
    """It is not added while runs of its DAG that were enqueued in SQL have yet to be."""

    def __call__(self, db: Connection) -> Later:
        return add_runs(db, [self])[0]


def add_runs(db: Connection, runs: Sequence[NewRun]) -> list[Later]:
    """The key of each, or `None` if its DAG has a run of that name, or if it gives way."""

    @cache
    def keys() -> list[int | None]:
        ids = {(dag_id, run_id): key for key, dag_id, run_id in added.rows}
        return [ids.pop((new.run.dag_id, new.run.run_id), None) for new in runs]

    for graph in dict(new.graph for new in runs if new.graph).items():
        put_graph(db, *graph)
    if any(new.gives_way for new in runs):
        rows = Rows(_NEW_RUNS_UNLESS_ENQUEUED, [(new.gives_way, *_row_of(new)) for new in runs])
    else:
        rows = Rows(_NEW_RUNS, [*map(_row_of, runs)])
    added = Answer(
        db, rows.statements(), lambda: Rows(_NEW_KEYS, [*map(_mark_of, runs)]).statements()
    )
    Rows(_NEW_INPUTS, [(*_mark_of(new), new.inputs) for new in runs if new.inputs])(db)
    labels = [(*_mark_of(new), *label) for new in runs for label in new.run.labels.items()]
    Rows(_NEW_LABELS, labels)(db)
    return [Later(partial(lambda place: keys()[place], place)) for place in range(len(runs))]


def _mark_of(new: NewRun) -> tuple[Any, ...]:
    """It tells a run from an earlier one of the same name."""
    return new.run.dag_id, new.run.run_id, new.run.created, new.owner or ""


def _row_of(new: NewRun) -> tuple[Any, ...]:
    run = new.run
    return (
        *(run.dag_id, run.run_id, run.run_type, run.logical_time, run.created, run.deadline),
        *(new.owner, run.parent, new.graph[0] if new.graph else UNBOUND, run.dag.version or ""),
        *(run.tenant, run.start_at, 0 if new.owner else run.start_at or 0),
        *("queued", 0, "" if new.owner else run.delay_reason or NOT_TAKEN),
        json.encode(run.labels).decode() if run.labels else None,
    )


def update_run(db: Connection, run: int, **columns: object) -> None:
    changes = "".join(f", {name} = ?" for name in columns)
    db.execute(
        f"UPDATE runs SET version = version + 1{changes} WHERE id = ?", (*columns.values(), run)
    )


def stop_run(db: Connection, name: tuple[str, str], stop: tuple[str, str]) -> None:
    db.execute(
        "UPDATE runs SET version = version + 1, stop = ?, reason = ?, wake_at = 0 "
        "WHERE dag_id = ? AND run_id = ? AND ended IS NULL AND stop IS NULL",
        (*stop, *name),
    )


def release_run(db: Connection, run: int, owner: str) -> None:
    sql = "UPDATE runs SET version = version + 1, owner = NULL WHERE id = ? AND owner = ?"
    db.execute(sql, (run, owner))


def take_run(db: Connection, run: int, owner: str, from_owner: str | None) -> bool:
    sql = "UPDATE runs SET owner = ?, wake_at = 0 WHERE id = ? AND (owner IS NULL OR owner = ?)"
    return bool(db.execute(sql, (owner, run, from_owner)).rowcount)


def drop_owner(db: Connection, owner: str) -> None:
    """Its slots are free, and its runs are for others to take."""
    db.execute("UPDATE runs SET owner = NULL, version = version + 1 WHERE owner = ?", (owner,))
    now = time.time()
    db.execute(
        "UPDATE leases SET expires = ? + linger, waiting_since = NULL WHERE owner = ?", (now, owner)
    )
    db.execute("DELETE FROM leases WHERE expires <= ?", (now,))
    db.execute("DELETE FROM offers WHERE owner = ?", (owner,))
    db.execute("DELETE FROM owners WHERE id = ?", (owner,))


def add_request(db: Connection, run: int, request: bytes) -> int:
    sql = "INSERT INTO requests (run, request) VALUES (?, ?) RETURNING id"
    return int(db.execute(sql, (run, request)).fetchall()[0][0])


def refuse_request(db: Connection, request: int, refusal: str) -> None:
    db.execute("UPDATE requests SET refusal = ? WHERE id = ?", (refusal, request))


def drop_request(db: Connection, request: int) -> bool:
    return bool(db.execute("DELETE FROM requests WHERE id = ?", (request,)).rowcount)


def put_setting(
    db: Connection, kind: str, name: str, setting: tuple[str, str | None] | None
) -> None:
    if setting is None:
        db.execute("DELETE FROM settings WHERE kind = ? AND name = ?", (kind, name))
        return
    keep = (
        "value = excluded.value, description = coalesce(excluded.description, settings.description)"
    )
    db.execute(
        f"INSERT INTO settings VALUES (?, ?, ?, ?) ON CONFLICT (kind, name) DO UPDATE SET {keep}",
        (kind, name, *setting),
    )


def put_key_sample(db: Connection, token: str) -> None:
    db.execute("INSERT INTO settings VALUES ('key', '', ?, NULL) ON CONFLICT DO NOTHING", (token,))


class Lease(NamedTuple):
    slots: int
    others_wait: bool
    is_contested: bool
    """Other engines hold or want some of it, so time alone may change what is free."""


def rooms_kept(db: Connection, dag_id: str) -> int:
    sql = "SELECT count(*) FROM runs WHERE dag_id = ? AND keeps_room AND state = 'running'"
    return int(db.execute(sql, (dag_id,)).fetchall()[0][0])


def lease(
    db: Connection, name: str, owner: str, size: int, keep: int, want: int, linger: float
) -> Lease:
    """Hold `keep` slots of a limit, and up to `want` if nobody has waited for them longer."""
    rows = db.execute(
        "SELECT owner, slots, waiting_since FROM leases "
        "WHERE name = ? AND (expires IS NULL OR expires > ?)",
        (name, time.time()),
    ).fetchall()
    had, since = next(((slots, since) for who, slots, since in rows if who == owner), (0, None))
    free = size - sum(slots for who, slots, _ in rows if who != owner)
    waits = [at for who, _, at in rows if who != owner and at is not None]
    is_first = all(since is not None and since <= at for at in waits)
    slots = max(keep, min(want, free)) if is_first else keep
    now_since = (
        None if slots >= want else since if since is not None and slots == keep else time.time()
    )
    if (slots, now_since) != (had, since):
        db.execute("DELETE FROM leases WHERE name = ? AND owner = ?", (name, owner))
        if slots or now_since is not None:
            db.execute(
                "INSERT INTO leases VALUES (?, ?, ?, ?, ?, NULL)",
                (name, owner, slots, now_since, linger),
            )
    return Lease(slots, bool(waits), any(who != owner for who, _, _ in rows))

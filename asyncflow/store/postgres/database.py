"""`Database` for PostgreSQL."""

from __future__ import annotations

import asyncio
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from asyncflow.core.blocking import may_block
from asyncflow.core.errors import ArgumentError, StoreError, WriteRefused
from asyncflow.runtime.secrets import mask_store_secret
from asyncflow.store.database import Connection, home
from asyncflow.store.postgres import owners, schema
from asyncflow.store.postgres.session import SETTINGS_CHANNEL, Session
from asyncflow.store.postgres.writer import RECONNECT_WAIT, PostgresWriter

T = TypeVar("T")
OUTAGE_WAIT = 30.0
"""Seconds into an outage for which a thread's read waits. After that it fails at once."""
_MOST_IDLE = 4
_BRIEF = 0.75
_OF_THE_DATA = ("09", "21", "22", "23", "27", "44", "54", "P0")
"""Classes of SQLSTATE: bad values, constraints, triggers and limits."""


def _in_new_thread(function: Callable[[], T]) -> Future[T]:
    """A daemon, as a frozen server may never let it end."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="asyncflow-query", daemon=True).start()
    return future


class PostgresDatabase:
    is_shared = True

    def __init__(self, url: str) -> None:
        self.location: str | Path = url
        self._url = url
        self._idle: list[Session] = []
        self._down_since: float | None = -math.inf  # The first connection is not waited for.
        self._last_outage = -math.inf
        self._patience = 10.0
        self._unanswered: Future[Any] | None = None
        try:
            parts = conninfo_to_dict(url)
        except psycopg.Error:  # Its message may quote the password.
            raise ArgumentError(
                "The store's URL is not like postgresql://user:password@host:5432/database. "
                "Write such characters as @, / and % in a password as %40, %2F and %25."
            ) from None
        if "@" in f"{parts.get('host')}{parts.get('port')}{parts.get('dbname')}":
            raise ArgumentError("In the password of the store's URL, write @ as %40 and / as %2F.")
        mask_store_secret(parts.get("password"))
        user, port = (f"{parts['user']}@" if "user" in parts else ""), parts.get("port")
        place = f"{parts.get('host', '')}{f':{port}' if port else ''}"
        self.name = f"postgresql://{user}{place}/{parts.get('dbname', '')}"
        try:
            identity = self._use(lambda db: schema.prepare(db, self.name))
        except BaseException:
            self.close()
            raise
        self.key_file = self.key_file_for(identity)

    @staticmethod
    def key_file_for(identity: str) -> Path:
        return home() / f"postgres-{identity}.key"

    def connect(self, name: str = "asyncflow") -> Session:
        return Session(self._url, name, self._patience)

    def problem(self, error: BaseException, what: str = "used") -> StoreError:
        cause = str(error).partition("\n")[0].rstrip(".")
        if isinstance(error, psycopg.Error):
            is_refusal = (error.sqlstate or "").startswith(_OF_THE_DATA)
        else:
            is_refusal = not isinstance(error, OSError | MemoryError | StoreError)
        problem = (
            WriteRefused(f"The store has refused this: {cause}.")
            if is_refusal
            else StoreError(f"The store {self.name} cannot be {what}: {cause}.")
        )
        problem.__cause__ = error
        return problem

    def note_outage(self) -> None:
        self._last_outage = time.monotonic()

    @property
    def since_outage(self) -> float:
        return min(time.monotonic() - self._last_outage, 1e9)

    def _use(self, work: Callable[[Session], T]) -> T:
        may_block()
        if asyncio._get_running_loop() is None:
            return self._with_session(work, waits=True)
        return self._briefly(partial(self._with_session, work, waits=False))

    def _briefly(self, function: Callable[[], T]) -> T:
        """For a caller on an event loop. It waits only while the server accepts new connections."""
        if self._unanswered is None or self._unanswered.done():
            answer = _in_new_thread(function)
            while not wait([answer], _BRIEF).done:
                probe: Future[Any] = _in_new_thread(lambda: self.connect().close())
                if not wait([answer, probe], _BRIEF, FIRST_COMPLETED).done:
                    break
            if answer.done():
                return answer.result()
            self._unanswered = answer
        raise StoreError(f"The store {self.name} cannot be used: it does not answer.")

    def _with_session(self, work: Callable[[Session], T], *, waits: bool) -> T:
        while True:
            db = None
            with suppress(IndexError):
                db = self._idle.pop()
            is_new = db is None
            try:
                db = db or self.connect()
                self._down_since = None
                return work(db)
            except (psycopg.Error, UnicodeEncodeError) as error:
                if db and type(error) is psycopg.OperationalError:
                    db.close()  # libpq may have read the server's farewell, and not yet its end.
                if db and db.is_broken and not is_new:
                    continue  # It had been idle, perhaps since before a restart.
                if (db and not db.is_broken) or not (self._is_worth_waiting() and waits):
                    raise self.problem(error) from error
                time.sleep(RECONNECT_WAIT)
            finally:
                if db and not db.is_broken and len(self._idle) < _MOST_IDLE:
                    self._idle.append(db)
                elif db:
                    db.close()

    def _is_worth_waiting(self) -> bool:
        self.note_outage()
        self._down_since = self._down_since or self._last_outage
        return self._last_outage < self._down_since + OUTAGE_WAIT

    def query(self, sql: str, args: Sequence[Any]) -> list[Any]:
        return self._use(lambda db: list(db.execute(sql, args).fetchall()))

    def read(self, work: Callable[[Connection], T]) -> T:
        def in_snapshot(db: Session) -> T:
            with db.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY"):
                return work(db)

        return self._use(in_snapshot)

    def write(self, work: Callable[[Session], T]) -> T:
        def in_turn(db: Session) -> T:
            with db.transaction():
                db.execute("SELECT take_turn()")
                db.announce()
                return work(db)

        return self._use(in_turn)

    def shrink(self) -> bool:
        """The server's own vacuum sees to that."""
        return False

    def is_alive(self, owner: str | None) -> bool:
        return owner is not None and self._use(
            lambda db: owners.liveness(db, self.since_outage, owner).get(owner, False)
        )

    def oust(self, db: Connection, owner: str) -> bool:
        return owners.oust(db, owner, self.since_outage)

    def announce_settings(self, db: Connection) -> None:
        db.execute(f"NOTIFY {SETTINGS_CHANNEL}")

    def writer(self, loop: asyncio.AbstractEventLoop, lease: float) -> PostgresWriter:
        self._patience = min(self._patience, lease / 3)
        return PostgresWriter(self, loop, lease)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

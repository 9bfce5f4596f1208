"""Committing to PostgreSQL under a lease, and hearing of other engines' commits.

Commits are numbered, and the database keeps the latest number. So when a connection breaks with
one under way, sending it again tells whether it had been made. And a number that is lower than the
last one answered tells that commits have been lost, as in a failover to a standby that lagged.
"""

from __future__ import annotations

import logging
import math
import os
import select
import threading
from asyncio import AbstractEventLoop
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from contextvars import Context
from time import monotonic
from typing import TYPE_CHECKING, Any

import psycopg

from asyncflow.core.errors import CommitsLost, LeaseLost, StoreError
from asyncflow.store import writes
from asyncflow.store.postgres import owners
from asyncflow.store.postgres.pipeline import Pipeline, Refused
from asyncflow.store.postgres.session import CHANNEL, SETTINGS_CHANNEL, Session
from asyncflow.store.writer import LIVENESS_INTERVAL, POLL, Listener, Work, Writer, new_owner

if TYPE_CHECKING:
    from asyncflow.store.postgres.database import PostgresDatabase

RECONNECT_WAIT = 0.1
_ALREADY_MADE, _NOT_AN_OWNER, _COMMITS_MISSING = "AF001", "AF002", "AF003"
_DEADLOCK = "40P01"
# It finds all rows by key, and keeps its plans, which may have been made while tables were small.
_PLANNING = "enable_seqscan", "enable_hashjoin", "enable_mergejoin", "enable_bitmapscan", "jit"
_RENEWALS = 10
"""How often a lease is renewed within its own length."""


class PostgresWriter(Writer):
    def __init__(self, database: PostgresDatabase, loop: AbstractEventLoop, lease: float) -> None:
        self._database, self._lease = database, lease
        self._db: Pipeline | None = None
        self._number = self._answered = 0
        self._must_leave = False
        self._has_joined = self._has_news = self._has_warned = False
        self._announced = self._told_of = 0.0
        self._has_lease = False
        self._backend: int | None = None
        self._is_closing = threading.Event()
        self._wake_read, self._wake_write = os.pipe()
        self._watcher = threading.Thread(target=self._watch, name="asyncflow-lease", daemon=True)
        self._lapses_at = math.inf
        self._is_new_connection = self._was_cut_off = False
        self._overdue_checks = 0
        super().__init__(loop, new_owner())

    def start(self, listener: Listener, refresh_settings: Callable[[], None]) -> None:
        super().start(listener, refresh_settings)
        self._watcher.start()
        self._check_lease()

    def close(self) -> None:
        self._timer.cancel()
        self._is_closing.set()
        os.close(self._wake_write)
        super().close()

    def _check_lease(self) -> None:
        """On the loop, as both threads may be stuck in a connection that has gone silent."""
        left = self._lapses_at - monotonic() if self._has_lease else math.inf
        wait = min(left, self._lease / _RENEWALS) if left > 0 else self._lease / _RENEWALS
        self._timer = self._loop.call_later(wait, self._check_lease, context=Context())
        # The first such check may follow a pause of this process, and not of the database.
        self._overdue_checks = self._overdue_checks + 1 if left < self._lease / 2 else 0
        if self._overdue_checks == 2:
            self._listener.on_trouble(
                StoreError(f"The store {self._database.name} does not answer.")
            )
            self._listener.on_doubt()
        if left <= 0:
            self._has_lease = False
            self._listener.on_lapse()

    def _note_renewal(self, sent: float) -> None:
        self._lapses_at = sent + self._lease * (1 - 1 / _RENEWALS)
        self._has_lease = True
        if sent > self._told_of + self._lease / 100:
            self._told_of = sent
            self.on_renewal(sent + self._lease * 0.94)  # After its own lapse, and before the end.

    def _connect(self) -> Session:
        return self._database.connect(owners.session_name(self.owner))

    def _commit(self, work: Work, is_ordinary: bool) -> tuple[Any, StoreError | None]:
        self._number += 1
        result, answers = None, list[writes.Answer]()
        while True:
            began, was_connected = monotonic(), self._db is not None
            try:
                db = self._joined()
                turn = self.owner, self._number, self._answered, is_ordinary
                db.execute("SELECT begin_commit(?, ?, ?, ?)", turn)
                if result is not None:  # If it was already made, keep the first result.
                    db.catch_up()
                result = work(db)
                answers = [answer for answer, _ in db.answers]
                db.commit()
            except Exception as error:
                self._hang_up()
                if is_ordinary and getattr(error, "sqlstate", None) == _DEADLOCK:
                    is_ordinary = False  # Two engines wrote the same cache entries or run ids.
                    continue
                outcome = self._outcome_of(error, result)
                if outcome and (outcome[1] or self._look_up(answers)):
                    return outcome
                if not was_connected:
                    problem = self._database.problem(error, "written")
                    self._tell(self._listener.on_trouble, problem)
                    if self._is_closing.wait(RECONNECT_WAIT):
                        return None, problem
            else:
                self._note_renewal(began)
                self._has_news, self._answered = True, self._number
                return result, None

    def _look_up(self, answers: list[writes.Answer]) -> bool:
        """Fetch the answers of a commit made before its connection broke. False if that fails."""
        try:
            with closing(self._connect()) if answers else nullcontext() as db:
                for answer in answers:
                    answer.read(db, answer.lookup())  # type: ignore[arg-type]
        except (psycopg.Error, OSError, StoreError):
            return False
        return True

    def _joined(self) -> Pipeline:
        if (db := self._db) is None:
            earlier, session = self._backend, self._connect()
            self._backend = session.backend
            db = self._db = Pipeline(session)
            if earlier not in (None, self._backend):  # It may not know that it is broken.
                owners.cut_off(db, self.owner, earlier)
            for setting in _PLANNING:
                db.execute(f"SET {setting} = off")
            db.execute(f"LISTEN {SETTINGS_CHANNEL}")
            db.execute("SELECT skip_used_ids()")
            db.commit()
            self._is_new_connection = True
        if not self._has_joined:
            if self._must_leave:
                db.execute("SELECT take_turn()")
                writes.drop_owner(db, self.owner)
            owners.join(db, self.owner, self._lease)
            db.commit()
            self._has_joined, self._must_leave, self._answered = True, False, 0
        return db

    def _outcome_of(self, error: Exception, result: Any) -> tuple[Any, StoreError | None] | None:
        """`None` if the connection failed, so that there is no telling yet."""
        code = error.sqlstate if isinstance(error, Refused) and error.is_certain else None
        if code == _ALREADY_MADE:
            self._has_news, self._answered = True, self._number
            return result, None
        if code == _COMMITS_MISSING:
            self._has_joined, self._has_lease, self._must_leave = False, False, True
            return None, CommitsLost(
                f"The store {self._database.name} has lost commits that it had answered, as after "
                "a failover to a standby that lagged. Runs may be gone, and tasks may run again."
            )
        if code == _NOT_AN_OWNER:
            self._has_joined = self._has_lease = False
            return None, LeaseLost(
                f"The engine lost its lease on {self._database.name}. Others may have its runs."
            )
        if code or not isinstance(error, psycopg.Error | OSError):
            return None, self._database.problem(error, "written")
        self._database.note_outage()
        return None

    def _have_settings_changed(self) -> bool:
        is_new, self._is_new_connection = self._is_new_connection, False
        return self._db is None or self._db.was_notified() or is_new

    def _hang_up(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()

    def _between_commits(self) -> float | None:
        """The first of a burst is announced at once, and the rest together."""
        if not (self._has_news and self._db):
            return None
        if (left := self._announced + POLL - monotonic()) > 0:
            return left
        self._has_news, self._announced = False, monotonic()
        try:
            self._db.execute("SELECT pg_notify(?, ?)", (CHANNEL, self.owner))
            self._db.commit()
        except psycopg.Error:  # Those who have lost their connection too will look anyway.
            self._hang_up()
        return None

    def _leave(self) -> None:
        for _ in range(2 * self._has_joined):  # Its connection may have broken unnoticed.
            try:
                (db := self._joined()).execute("SELECT take_turn()")
                writes.drop_owner(db, self.owner)
                db.execute("SELECT pg_notify(?, ?)", (CHANNEL, self.owner))
                db.commit()
                break
            except (psycopg.Error, OSError, StoreError):
                self._hang_up()
        self._hang_up()
        self._watcher.join(1)

    def _watch(self) -> None:
        while not self._is_closing.is_set():
            db = None
            try:
                with closing(db := self._connect()):
                    self._listen(db)
            except (psycopg.Error, OSError, StoreError) as error:
                self._database.note_outage()
                self._was_cut_off = True
                if db is None:  # One broken connection is no news.
                    self._tell(self._listener.on_trouble, self._database.problem(error))
                self._is_closing.wait(RECONNECT_WAIT)
        os.close(self._wake_read)

    def _listen(self, db: Session) -> None:
        senders: set[str] = {""}  # Anything may have happened while we did not listen.
        db.raw.add_notify_handler(lambda note: senders.add(note.payload))
        db.execute(f"LISTEN {CHANNEL}")
        self._tell(self._listener.on_trouble, None)
        if self._was_cut_off:
            self._tell(self._listener.on_reconnect)
        poller = select.poll()
        for descriptor in (db.raw.fileno(), self._wake_read):
            poller.register(descriptor, select.POLLIN)
        next_renewal = next_check = 0.0
        while not self._is_closing.is_set():
            if (now := monotonic()) >= next_renewal:
                next_renewal = now + self._lease / _RENEWALS
                self._renew(db)
            if now >= next_check:
                next_check = now + LIVENESS_INTERVAL
                self._drop_dead_owners(db)
                if db.execute("SELECT 1 FROM enqueued LIMIT 1").fetchone():
                    self._tell(self._listener.on_enqueued)
            db.raw.pgconn.consume_input()
            while note := db.raw.pgconn.notifies():
                senders.add(note.extra.decode())
            if senders - {self.owner} or self.keep_calling:
                self._tell(self._listener.on_change)
            senders.clear()
            wait = POLL if self.keep_calling else min(next_renewal, next_check) - monotonic()
            poller.poll(max(wait, 0) * 1000)

    def _renew(self, db: Session) -> None:
        began = monotonic()
        if self._has_joined and owners.renew(db, self.owner):
            self._note_renewal(began)
        elif self._has_joined:
            self._tell(self._listener.on_doubt)

    def _warn_of_privilege(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("asyncflow").warning(
                "A silent engine's connections cannot be ended, and may hold up all commits. "
                "Give the engines one role, or grant pg_signal_backend."
            )

    def _drop_dead_owners(self, db: Session) -> None:
        for owner, is_alive in owners.liveness(db, self._database.since_outage).items():
            if not is_alive and owner != self.owner:
                try:
                    owners.cut_off(db, owner)
                except psycopg.errors.InsufficientPrivilege:
                    self._warn_of_privilege()
                # Our own renewals must not wait for ever behind someone's commit.
                with suppress(psycopg.errors.LockNotAvailable), db.transaction():
                    db.execute(f"SET LOCAL lock_timeout = {int(LIVENESS_INTERVAL * 1000)}")
                    db.execute("SELECT take_turn()")
                    if self._database.oust(db, owner):
                        db.announce()

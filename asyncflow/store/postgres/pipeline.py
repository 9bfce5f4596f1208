"""The writer's `Connection`: a transaction's statements travel together, in libpq's pipeline mode.

It speaks to libpq itself, as psycopg's cursors would take longer than the commit does.
"""

from __future__ import annotations

import select
from collections import deque
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult

from asyncflow.store.postgres.session import Session, numbered
from asyncflow.store.writes import Answer

_TEXT, _BINARY = 0, 1
_UNKNOWN, _BYTEA = 0, 17


class Refused(psycopg.Error):
    def __init__(self, result: PGresult) -> None:
        super().__init__(result.get_error_message())
        self.sqlstate = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        severity = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED)
        self.is_certain = severity == b"ERROR"
        """The server has undone the transaction. Otherwise the connection broke, who knows when."""


class _Result:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.arrived: PGresult | None = None

    def _awaited(self) -> PGresult:
        if self.arrived is None:
            self._pipeline.catch_up()
        assert self.arrived is not None
        return self.arrived

    @property
    def rowcount(self) -> int:
        return self._awaited().command_tuples or 0

    def fetchall(self) -> list[Any]:
        loader = Transformer()
        loader.set_pgresult(result := self._awaited())
        return loader.load_rows(0, result.ntuples, tuple)

    def fetchone(self) -> Any:
        return next(iter(self.fetchall()), None)


class Pipeline:
    """All up to `commit` is one transaction. After any error, closing it is what undoes that."""

    def __init__(self, session: Session) -> None:
        self.close = session.close
        self._libpq = session.raw.pgconn
        self._libpq.enter_pipeline_mode()
        self._socket = select.poll()
        self._names: dict[str, bytes] = {}
        self._expected: deque[_Result] = deque()
        self.answers: list[tuple[Answer, list[_Result]]] = []
        """They are filled in as the commit is answered."""

    def execute(self, sql: str, args: Sequence[Any] = ()) -> _Result:
        if (name := self._names.get(sql)) is None:
            name = self._names[sql] = b"s%d" % len(self._names)
            kinds = [_BYTEA if type(each) is bytes else _UNKNOWN for each in args]
            self._libpq.send_prepare(name, numbered(sql), kinds)
            self._expected.append(_Result(self))
        values = [each if each is None or type(each) is bytes else _as_text(each) for each in args]
        formats = [_BINARY if type(each) is bytes else _TEXT for each in args]
        self._libpq.send_query_prepared(name, values, formats)
        self._expected.append(result := _Result(self))
        return result

    def catch_up(self) -> None:
        self._libpq.send_flush_request()
        self._collect()

    def commit(self) -> None:
        self._libpq.pipeline_sync()
        self._collect()
        self._next_result()
        while self.answers:
            answer, results = self.answers.pop()
            answer.rows = [row for each in results for row in each.fetchall()]

    def was_notified(self) -> bool:
        """Since this was last asked. The server sends what it has before it answers a commit."""
        return bool(list(iter(self._libpq.notifies, None)))

    def _collect(self) -> None:
        while self._libpq.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        while self._expected:
            self._expected.popleft().arrived = self._next_result()
            self._libpq.get_result()  # The `None` that ends each statement's results.

    def _next_result(self) -> PGresult:
        while self._libpq.is_busy():
            self._wait(select.POLLIN)
        if (result := self._libpq.get_result()) is None:
            raise psycopg.OperationalError("the connection is lost")
        if result.status == ExecStatus.FATAL_ERROR:
            raise Refused(result)
        return result

    def _wait(self, events: int) -> None:
        self._socket.register(self._libpq.socket, events)
        self._socket.poll()
        self._libpq.consume_input()


def _as_text(value: object) -> bytes:
    return str(value).replace("\0", "\\x00").encode()

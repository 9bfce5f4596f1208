"""Finding which of a commit's writes the store refuses, by trying them and undoing it all."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from asyncflow.core.errors import StoreError, WriteRefused
from asyncflow.store import writes
from asyncflow.store.database import Connection, Database
from asyncflow.store.writer import Work


class Sorted(NamedTuple):
    accepted: list[Work]
    """In their order, and in pieces if they were refused only as a whole."""
    refused: list[tuple[Work, WriteRefused]]
    """A refused `Rows` has been split down to a single row."""


class _Undo(Exception):
    pass


def sort_out(database: Database, commit: list[Work]) -> Sorted:
    """It blocks. Raises `StoreError` if the trouble is the store's, and not that of some writes."""

    def rehearse(db: Connection) -> None:
        found.accepted.clear()
        found.refused.clear()
        if problem := _refusal(database, db, [writes.add_samples], keep=False):
            raise StoreError(f"The store {database.name} cannot be written: {problem.__cause__}")
        pending = [commit]
        while pending:
            if not (problem := _refusal(database, db, part := pending.pop(), keep=True)):
                found.accepted.extend(part)
            elif halves := _halves(part):
                pending += reversed(halves)
            else:
                found.refused.append((part[0], problem))
        raise _Undo

    found = Sorted([], [])
    with suppress(_Undo):
        database.write(rehearse)
    return found


def _refusal(
    database: Database, db: Connection, part: list[Work], *, keep: bool
) -> WriteRefused | None:
    problem = None
    db.execute("SAVEPOINT part")
    try:
        for write in part:
            write(db)
    except Exception as error:
        if not isinstance(found := database.problem(error), WriteRefused):
            raise found from error
        problem = found
    if problem or not keep:
        db.execute("ROLLBACK TO part")
    db.execute("RELEASE part")
    return problem


def _halves(part: list[Work]) -> list[list[Work]]:
    if len(part) > 1:
        return [part[: len(part) // 2], part[len(part) // 2 :]]
    if isinstance(whole := part[0], writes.Rows) and (middle := len(whole.rows) // 2):
        return [[writes.Rows(whole.sql, r)] for r in (whole.rows[:middle], whole.rows[middle:])]
    return []

"""Answers among a store's signals. Each belongs to one try."""

from __future__ import annotations

from typing import Any

from asyncflow.runtime.questions import Question
from asyncflow.store import codec
from asyncflow.store.database import Connection
from asyncflow.store.store import Store

_AT_KEY = "run = ? AND task_id = ? AND map_index = ?"


def signals_of(store: Store, run: int) -> dict[tuple[str, int], Any]:
    rows = store.query(
        "SELECT task_id, map_index, value FROM signals WHERE run = ? AND value IS NOT NULL", run
    )
    return {(task_id, index): codec.decode_or_mark(data) for task_id, index, data in rows}


def drop_earlier(db: Connection, run: int, question: Question) -> None:
    """Make room for this try's answer, if an earlier try got one or timed out."""
    key = run, question.task_id, question.map_index
    row = db.execute(f"SELECT value, gave_up FROM signals WHERE {_AT_KEY}", key).fetchone()
    if row is None:
        return
    signal = row[0] and codec.decode_or_mark(row[0])
    answered = signal.get("answers_try", 0) if isinstance(signal, dict) else 0
    if max(answered, row[1] or 0) < question.try_number:
        db.execute(f"DELETE FROM signals WHERE {_AT_KEY}", key)

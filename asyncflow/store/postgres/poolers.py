"""Refusing a pooler that lends one session to several clients, as in transaction mode.

An engine listens, and its statements are prepared, so it needs sessions of its own. What it set in
a shared one would also reach the application's queries.
"""

from collections.abc import Callable
from typing import Any

import psycopg

from asyncflow.core.errors import StoreError


def backend_of(db: psycopg.Connection[Any]) -> int:
    """The process id of its session. A pooler tells libpq one of its own making."""
    return int(db.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def require_own_session(
    db: psycopg.Connection[Any], backend: int, connect: Callable[[], psycopg.Connection[Any]]
) -> None:
    """It changes nothing in any session."""
    if backend == db.info.backend_pid:
        return
    with connect() as other, other.transaction():
        is_shared = backend_of(other) == backend or backend_of(db) != backend
    if is_shared:
        raise StoreError(
            "The store's URL leads to a connection pooler in transaction mode. Give the address of "
            "the database itself, or of a pool in session mode."
        )

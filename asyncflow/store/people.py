"""Who may use the page, who is signed in, and what they have done."""

from __future__ import annotations

import hashlib
import secrets
from time import time
from typing import Any, NamedTuple

from asyncflow.core.errors import ArgumentError
from asyncflow.store.database import Connection
from asyncflow.store.rows import check_name, storable
from asyncflow.store.store import Store

ROLES = "viewer", "operator", "admin"
"""Each may do all that those before it may."""


class User(NamedTuple):
    name: str | None
    role: str

    def may(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


class Action(NamedTuple):
    time: float
    who: str
    what: str
    dag_id: str | None
    run_id: str | None


def digest(secret: str) -> str:
    """It needs no salt, as the secrets are random."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


def add_user(store: Store, name: str, role: str) -> str:
    """Returns the token. An earlier user of that name loses theirs, and is signed out."""

    def add(db: Connection) -> None:
        drop_user(db, name)
        db.execute("INSERT INTO users VALUES (?, ?, ?)", (name, role, digest(token)))

    if role not in ROLES:
        raise ArgumentError(f"A role is viewer, operator or admin, not {role!r}.")
    if not (name.isprintable() and name and name == name.strip()):
        raise ArgumentError(f"A user's name is a line of text, not {name!r}.")
    check_name(name)
    token = secrets.token_hex(24)
    store.database.write(add)
    return token


def drop_user(db: Connection, name: str) -> bool:
    db.execute("DELETE FROM sessions WHERE name = ?", (storable(name),))
    return bool(db.execute("DELETE FROM users WHERE name = ?", (storable(name),)).rowcount)


def users(store: Store) -> list[User]:
    return [User(*row) for row in store.query("SELECT name, role FROM users ORDER BY name")]


def user_with(store: Store, token: str) -> User | None:
    rows = store.query("SELECT name, role FROM users WHERE token = ?", digest(token))
    return User(*rows[0]) if rows else None


def add_session(db: Connection, key: str, name: str | None, expires: float) -> None:
    db.execute("DELETE FROM sessions WHERE expires < ?", (time(),))
    db.execute("INSERT INTO sessions VALUES (?, ?, ?)", (key, name, expires))


def drop_sessions(db: Connection, keys: tuple[str, str]) -> None:
    db.execute("DELETE FROM sessions WHERE digest IN (?, ?)", keys)


def signed_in(store: Store, keys: tuple[str, str]) -> User | None:
    sql = (
        "SELECT sessions.name, coalesce(role, 'admin') FROM sessions LEFT JOIN users USING (name) "
        "WHERE digest IN (?, ?) AND expires > ? AND (sessions.name IS NULL OR role IS NOT NULL)"
    )
    rows = store.query(sql, *keys, time())
    return User(*rows[0]) if rows else None


def add_action(db: Connection, action: Action) -> None:
    row = [storable(each) if isinstance(each, str) else each for each in action]
    db.execute("INSERT INTO actions (time, who, what, dag_id, run_id) VALUES (?, ?, ?, ?, ?)", row)


def actions(store: Store, about: dict[str, Any], offset: int, limit: int) -> list[Action]:
    """The latest first."""
    where = " AND ".join(f"{column} = ?" for column in about) or "TRUE"
    sql = f"SELECT time, who, what, dag_id, run_id FROM actions WHERE {where} ORDER BY id DESC"
    return [
        Action(*r) for r in store.query(f"{sql} LIMIT ? OFFSET ?", *about.values(), limit, offset)
    ]

"""Knowing which engines on a store are alive: each renews a lease, by the database's clock.

One on this machine whose process and connections are both gone need not be waited for.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path

from asyncflow.runtime.orphans import is_running
from asyncflow.store import writes
from asyncflow.store.database import Connection

# After a restart of the database, all get a whole lease in which to come back.
_HAS_EXPIRED = (
    "renewed + lease < clock_timestamp() "
    "AND clock_timestamp() - pg_postmaster_start_time() NOT BETWEEN INTERVAL '0' AND lease"
)
_SESSIONS = "FROM pg_stat_activity WHERE application_name = 'asyncflow ' || ?"


def session_name(owner: str) -> str:
    return f"asyncflow {owner}"


@cache
def _machine() -> str:
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    return ""


def join(db: Connection, owner: str, lease: float) -> None:
    db.execute(
        "INSERT INTO owners VALUES (?, make_interval(secs => ?), clock_timestamp(), 0, ?) "
        "ON CONFLICT DO NOTHING",
        (owner, float(lease), _machine()),
    )


def renew(db: Connection, owner: str) -> bool:
    """If the server's clock has stepped back, the others' leases run from now."""
    sql = (
        "UPDATE owners SET renewed = clock_timestamp() "
        "WHERE id = ? OR renewed > clock_timestamp() RETURNING id"
    )
    return (owner,) in db.execute(sql, (owner,)).fetchall()


def liveness(
    db: Connection, since_outage: float, only: str | None = None, *, locking: bool = False
) -> dict[str, bool]:
    """Whether each is alive. An outage that we have seen may have kept it from renewing too."""
    rows = db.execute(
        f"SELECT id, {_HAS_EXPIRED} AND extract(epoch FROM lease) < ?, machine FROM owners "
        f"WHERE id = coalesce(?, id) {'FOR UPDATE' if locking else ''}",
        (since_outage, only),
    )
    return {
        owner: not (has_expired or _is_gone(db, owner, machine))
        for owner, has_expired, machine in rows.fetchall()
    }


def _is_gone(db: Connection, owner: str, machine: str) -> bool:
    if not machine or machine != _machine() or is_running(int(owner.partition("-")[0])):
        return False
    return not db.execute(f"SELECT 1 {_SESSIONS}", (owner,)).fetchone()


def cut_off(db: Connection, owner: str, backend: int | None = None) -> None:
    """End an owner's connections. An owner frozen inside a commit would block all others."""
    sql = f"SELECT pg_terminate_backend(pid) {_SESSIONS} AND pid = coalesce(?, pid)"
    db.execute(sql, (owner, backend))


def oust(db: Connection, owner: str, since_outage: float) -> bool:
    if liveness(db, since_outage, owner, locking=True).get(owner):
        return False
    db.execute("DELETE FROM ousted WHERE time < now() - INTERVAL '30 days'")
    db.execute(
        "INSERT INTO ousted SELECT id, commits, now() FROM owners WHERE id = ? "
        "ON CONFLICT (id) DO UPDATE SET commits = excluded.commits, time = excluded.time",
        (owner,),
    )
    writes.drop_owner(db, owner)
    return True

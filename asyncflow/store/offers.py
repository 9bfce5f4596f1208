"""Which versions of which DAGs each engine can run, and which of two versions is the older."""

import re
from collections import Counter
from collections.abc import Collection
from time import time
from typing import NamedTuple

from msgspec import json

from asyncflow.store.database import Connection
from asyncflow.store.store import Store
from asyncflow.store.writer import Work

_VERSION = "INSERT INTO versions VALUES (?, ?, ?) ON CONFLICT (dag_id, version) DO "
_NUMBERED = re.compile(r"v?[0-9]+([.-][0-9]+)*")
_RENEW = "UPDATE SET since = excluded.since"


class Offer(NamedTuple):
    dag_id: str
    version: str
    newest: str
    """The version that the same engine gives new runs."""


def offer(owner: str, versions: Collection[tuple[str, str, str]]) -> Work:
    """It also notes when each version came to be the newest, for those that are no numbers."""

    def put(db: Connection) -> None:
        sql = "INSERT INTO offers VALUES (?, ?) ON CONFLICT (owner) DO UPDATE SET dags = ?"
        db.execute(sql, (owner, dags, dags))
        for dag_id, version, newest in versions:
            if version or counts[dag_id] > 1:
                is_chosen = version == newest and counts[dag_id] > 1
                row = dag_id, version, time() if version == newest else 0
                db.execute(_VERSION + (_RENEW if is_chosen else "NOTHING"), row)

    dags, counts = json.encode(list(versions)).decode(), Counter(each[0] for each in versions)
    return put


def is_older(store: Store, dag_id: str, version: str, than: str) -> bool:
    """False if it cannot be told. A DAG is taken to have had no version at first."""
    if _NUMBERED.fullmatch(version) and _NUMBERED.fullmatch(than):
        one, other = ([*map(int, re.findall("[0-9]+", each))] for each in (version, than))
        return one < other
    sql = "SELECT version, since FROM versions WHERE dag_id = ? AND version IN (?, ?)"
    since = {"": 0} | dict(store.query(sql, dag_id, version, than))
    return bool(version in since and than in since and since[version] < since[than])


def of_others(store: Store, owner: str) -> set[Offer]:
    """The DAGs whose runs some other living engine resumes."""
    rows = store.query("SELECT owner, dags FROM offers WHERE owner != ?", owner)
    lists = (dags for other, dags in rows if store.is_alive(other))
    return {each for dags in lists for each in json.decode(dags, type=list[Offer])}

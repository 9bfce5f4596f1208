"""The cache in a store. An entry shares its commit with its task's success."""

from __future__ import annotations

import asyncio
import math
from functools import partial
from time import time

from msgspec import msgpack

from asyncflow.core.values import Undecodable
from asyncflow.engine.control.cache import Entry, ResultCache, load_of
from asyncflow.engine.control.storage import Storage
from asyncflow.engine.state.journal import LogSource
from asyncflow.engine.stored.journal import StoreJournal
from asyncflow.graph.dag import DAG
from asyncflow.graph.loads import preferring
from asyncflow.store import cache, writes
from asyncflow.store.rows import storable, unpack

_Stored = tuple[float, str, dict[str, bytes], list[tuple[list[str], str]], list[str], str]
_TIDY_EVERY = 600.0


class StoredCache(ResultCache):
    def __init__(self, storage: Storage, journal: StoreJournal) -> None:
        self._storage, self._journal, self._store = storage, journal, journal.store
        self._unwritten: dict[str, Entry] = {}
        self._asked: dict[tuple[str, DAG], asyncio.Future[Entry | None]] = {}
        self._tidied = -math.inf

    async def get(self, key: str, dag: DAG) -> Entry | None:
        """Those that are asked for together are read together."""
        shared = self._storage.shared
        if entry := self._unwritten.get(key):
            return entry
        if not self._asked:
            shared.in_background(self._answer())
        answer = self._asked.setdefault((key, dag), shared.loop.create_future())
        return await asyncio.shield(answer)

    async def _answer(self) -> None:
        asked, self._asked = self._asked, {}
        try:
            found = await self._storage.read(partial(self._read, list(asked)))
        except Exception as error:
            for answer in asked.values():
                answer.set_exception(error)
                answer.exception()  # Whoever asked may have been cancelled.
        else:
            for (key, dag), answer in asked.items():
                answer.set_result(self._unwritten.get(key) or found.get((key, dag)))

    def _read(self, asked: list[tuple[str, DAG]]) -> dict[tuple[str, DAG], Entry]:
        found, stored = {}, dict(cache.entries(self._store, [key for key, _ in asked]))
        for key, dag in (each for each in asked if each[0] in stored):
            made, source, encoded, skips, secrets, events = unpack(stored[key], _Stored)
            with preferring(dag):
                xcoms = {name: self._store.codec.decode(each) for name, each in encoded.items()}
            if Undecodable not in map(type, xcoms.values()):  # Its class has changed.
                found[key, dag] = Entry(made, source, xcoms, skips, secrets, events, load_of(dag))
        return found

    def put(
        self, key: str, entry: Entry, ttl: float | None, encoded: dict[str, bytes], by: LogSource
    ) -> None:
        def forget(_: object) -> None:
            if self._unwritten.get(key) is entry:
                del self._unwritten[key]

        journal = self._journal
        skips = [(names, storable(why)) for names, why in entry.skips]
        source = storable(entry.source)
        data = msgpack.encode(
            (entry.made, source, encoded, skips, entry.secrets, entry.outlet_events)
        )
        self._unwritten[key] = entry
        journal.note_cached(key, (by[0], key, ttl and entry.made + ttl, data))
        journal.committed().add_done_callback(forget)
        if (now := time()) > self._tidied + _TIDY_EVERY:
            self._tidied = now
            journal.write(partial(writes.drop_expired_entries, now=now))

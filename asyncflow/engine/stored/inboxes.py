"""Inboxes through a store, from any process."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from asyncflow.core.copying import isolate
from asyncflow.core.errors import InputError, RunNotFound
from asyncflow.core.values import Undecodable
from asyncflow.engine.control.inboxes import (
    EXPECTS,
    RECEIVER,
    Inbox,
    Inboxes,
    Receiver,
    has_ended,
    inbox_of,
)
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.saved import Call
from asyncflow.engine.stored.loading import xcoms_of
from asyncflow.graph.inputs import has_secret, refuse_by_schema, schema_of
from asyncflow.runtime.calls import without_blocking
from asyncflow.store import messages
from asyncflow.store.rows import check_name
from asyncflow.store.writer import POLL

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage

_REPLAY_WAIT = 1.0


def _expects_secret(receiver: Receiver) -> bool:
    return bool(receiver.model and _model_has_secret(receiver.model))


@lru_cache(maxsize=64)
def _model_has_secret(model: type) -> bool:
    return has_secret(schema_of(model))


class StoredInboxes(Inboxes):
    def __init__(self, storage: DurableStorage) -> None:
        super().__init__(storage.history)
        self._storage, self._store = storage, storage.store
        self.last_seen = messages.last_id(self._store)

    async def look_for_new(self) -> None:
        new = await self._storage.read(partial(messages.after, self._store, self.last_seen))
        for number, key, name in new:
            self.last_seen = max(number, self.last_seen)
            if (run := self._storage.loaded(key)) and run.inbox:
                run.inbox.wake(name)

    async def send(self, dag_id: str, run_id: str, name: str, value: Any, key: str | None) -> bool:
        async def keep() -> str:
            answer = await storage.journal.call(
                lambda db: messages.add(db, dag_id, run_id, name, key, data)
            )
            if (run := self._history.get(dag_id, run_id)) and run.inbox:
                run.inbox.wake(name)
            storage.monitor.on_change()
            return answer

        storage = self._storage
        check_name(name)
        encode = self._store.codec.encode_for_others
        # Copying it first is what moves a large one to a thread.
        data, twin = await without_blocking(lambda: encode(isolate(value)), fallback=storage.read)
        is_secret = False
        if (run := self._history.get(dag_id, run_id)) and run.inbox:
            await run.inbox.refuse_if_unfit(run, name, twin)
            is_secret = any(map(_expects_secret, run.inbox.receivers.get(name, {}).values()))
        elif not run:
            is_secret = has_secret(await self._current_schema(dag_id, run_id, name, twin))
        if is_secret:
            data = await self._sealed(value)
        storage.shared.require_open()
        answer = await storage.shared.shielded(keep())
        if answer == "no run" and await storage.intake.drain():
            answer = await storage.shared.shielded(keep())
        if answer == "no run":
            raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")
        if answer == "too late":
            raise has_ended(run_id)
        return answer == "kept"

    async def take(
        self, run: RunState, name: str, turn: int, call: Call, note: Callable[[str], object]
    ) -> list[Any]:
        """A message that came before its receiver was stored without knowing its model."""
        inbox = inbox_of(run)
        if _expects_secret(inbox.receivers[name][turn]):
            async with inbox.turn:
                await self._fetch(run, inbox)
            for number, value in list(inbox.unread[name].items()):
                if number > inbox.sealed.get(name, 0) and not isinstance(value, Undecodable):
                    inbox.sealed[name], data = number, await self._sealed(value)
                    self._storage.write(partial(messages.replace, number=number, data=data))
        return await super().take(run, name, turn, call, note)

    async def _sealed(self, value: Any) -> bytes:
        encode = partial(self._store.codec.encode_for_others, value, is_secret=True)
        return (await self._storage.read(encode))[0]

    async def _current_schema(self, dag_id: str, run_id: str, name: str, value: Any) -> Any:
        """A parked run has the model of before a deploy, until it has woken and waits again."""
        storage, look = self._storage, partial(self._fitting_schema, dag_id, run_id, name, value)
        try:
            return await storage.read(look)
        except InputError:
            if not await storage.parking.wake(dag_id, run_id):
                raise
        deadline = monotonic() + _REPLAY_WAIT
        while monotonic() < deadline:
            with suppress(InputError):
                if schema := await storage.read(look):
                    return schema
            await asyncio.sleep(POLL)
        return await storage.read(look)

    def _fitting_schema(self, dag_id: str, run_id: str, name: str, value: Any) -> Any:
        """That of a waiting receiver. It raises if they would all pass the value over."""
        rows = messages.waiting(self._store, dag_id, run_id, RECEIVER)
        said = (xcoms_of(self._store, row).get(EXPECTS, {}) for row in rows)
        refusal = None
        for schema in (each["schema"] for each in said if each.get("name") == name):
            try:
                refuse_by_schema(schema or {}, value, "message")
                return schema
            except InputError as error:
                refusal = error
        if refusal:
            raise refusal
        return None

    async def _fetch(self, run: RunState, inbox: Inbox) -> None:
        read = partial(messages.of_run, self._store, run.bus.key, inbox.last)
        for message in await self._storage.read(read):
            inbox.add(*message)

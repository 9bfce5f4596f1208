"""Inboxes through a store, from any process."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import InputError, RunNotFound
from asyncflow.engine.control.inboxes import EXPECTS, RECEIVER, Inbox, Inboxes, has_ended
from asyncflow.engine.state.run import RunState
from asyncflow.engine.stored.loading import xcoms_of
from asyncflow.graph.inputs import refuse_by_schema
from asyncflow.runtime.calls import without_blocking
from asyncflow.store import messages
from asyncflow.store.rows import check_name

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage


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
        data, twin = await without_blocking(self._store.codec.encode, value, fallback=storage.read)
        if (run := self._history.get(dag_id, run_id)) and run.inbox:
            run.inbox.refuse_if_unfit(name, twin)
        elif not run:
            await storage.read(partial(self._refuse_if_unfit, dag_id, run_id, name, twin))
        storage.shared.require_open()
        answer = await storage.shared.shielded(keep())
        if answer == "no run" and await storage.intake.drain():
            answer = await storage.shared.shielded(keep())
        if answer == "no run":
            raise RunNotFound(f"The DAG `{dag_id}` has no run {run_id}.")
        if answer == "too late":
            raise has_ended(run_id)
        return answer == "kept"

    def _refuse_if_unfit(self, dag_id: str, run_id: str, name: str, value: Any) -> None:
        rows = messages.waiting(self._store, dag_id, run_id, RECEIVER)
        said = (xcoms_of(self._store, row).get(EXPECTS, {}) for row in rows)
        refusal = None
        for schema in (each["schema"] for each in said if each.get("name") == name):
            try:
                return refuse_by_schema(schema or {}, value, "message")
            except InputError as error:
                refusal = error
        if refusal:
            raise refusal
        return None

    async def _fetch(self, run: RunState, inbox: Inbox) -> None:
        read = partial(messages.of_run, self._store, run.bus.key, inbox.last)
        for message in await self._storage.read(read):
            inbox.add(*message)

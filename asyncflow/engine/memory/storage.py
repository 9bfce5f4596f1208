"""`Storage` for an engine that has no store."""

from __future__ import annotations

from asyncflow.engine.control.assets import AssetLog
from asyncflow.engine.control.cache import ResultCache
from asyncflow.engine.control.catalog import Catalog
from asyncflow.engine.control.compiler import Rewrite
from asyncflow.engine.control.inboxes import Inboxes
from asyncflow.engine.control.operations import apply
from asyncflow.engine.control.requests import Request
from asyncflow.engine.control.signals import Signals
from asyncflow.engine.control.storage import Condition, Storage, starters_context
from asyncflow.engine.memory.history import MemoryHistory
from asyncflow.engine.program import Program
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.shared import Shared
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.vault import Vault


class MemoryStorage(Storage):
    def __init__(
        self, shared: Shared, catalog: Catalog, rewrite: Rewrite | None, vault: Vault, history: int
    ) -> None:
        super().__init__(shared, catalog, rewrite, MemoryHistory(history))
        self.vault, self.signals = vault, Signals(self.history)
        self.inboxes, self.cache = Inboxes(self.history), ResultCache()
        self.assets = AssetLog(shared.topics.asset_updates)

    async def create(
        self, info: RunInfo, program: Program, condition: Condition | None
    ) -> RunState | None:
        run = RunState(self, info, program, starters_context())
        run.begin()
        return run

    async def request(self, run: RunState, request: Request) -> None:
        await apply(run, request)

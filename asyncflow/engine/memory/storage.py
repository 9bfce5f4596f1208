"""`Storage` for an engine that has no store."""

from __future__ import annotations

from typing import TYPE_CHECKING

from asyncflow.engine.control.assets import AssetLog
from asyncflow.engine.control.cache import ResultCache
from asyncflow.engine.control.inboxes import Inboxes
from asyncflow.engine.control.signals import Signals
from asyncflow.engine.control.storage import Condition, Setup, Storage, starters_context
from asyncflow.engine.memory.history import MemoryHistory
from asyncflow.engine.program import Program
from asyncflow.engine.state.run import RunState
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.vault import Vault

if TYPE_CHECKING:
    from asyncflow.engine.control.requests import Request


class MemoryStorage(Storage):
    def __init__(self, setup: Setup, vault: Vault, history: int) -> None:
        super().__init__(setup, MemoryHistory(history))
        self.vault, self.signals = vault, Signals(self.history)
        self.inboxes, self.cache = Inboxes(self.history), ResultCache()
        self.assets = AssetLog(self.shared.topics.asset_updates)

    async def create(
        self, info: RunInfo, program: Program, condition: Condition | None
    ) -> RunState | None:
        run = RunState(self, info, program, starters_context())
        run.begin()
        return run

    async def request(self, run: RunState, request: Request) -> None:
        from asyncflow.engine.control.operations import apply

        await apply(run, request)

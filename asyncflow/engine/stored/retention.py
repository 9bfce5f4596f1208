"""`Engine(keep_runs=...)`: pruning in the background."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial
from time import time

from asyncflow.core.errors import StoreError
from asyncflow.engine.control.storage import Storage
from asyncflow.store import pruning
from asyncflow.store.store import PAUSE_IN_PRUNING, Store

_SOONEST, _LATEST = 0.5, 3600.0
"""Seconds between two prunings, which are otherwise a tenth of the time that runs are kept."""


async def keep_pruning(storage: Storage, store: Store, seconds: float) -> None:
    await storage.resumed()  # An ended run may still owe a callback.
    while True:
        steps = pruning.steps(store.database, time() - seconds)
        with suppress(StoreError):  # The journal reports an outage. The next round goes on.
            while await storage.read(partial(next, steps, None)) is not None:
                await asyncio.sleep(PAUSE_IN_PRUNING)
        await asyncio.sleep(min(max(seconds / 10, _SOONEST), _LATEST))

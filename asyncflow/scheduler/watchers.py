"""Assets' watchers: triggers that run for as long as a DAG waits for their asset."""

from __future__ import annotations

import asyncio
from contextlib import aclosing

from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.subscribers import logger
from asyncflow.graph.assets import Asset, AssetWatcher

_BEFORE_RUNNING_AGAIN = 1.0
_AFTER_A_FAILURE = 30.0


async def watch(engine: Engine, asset: Asset, watcher: AssetWatcher) -> None:
    """Of the schedulers on a store, only the one that holds its slot runs it."""
    key = "watcher", asset.uri, watcher.name
    release = await internals_of(engine).take_turn(key, "a watcher")
    try:
        while True:
            try:
                await _run_once(engine, asset, watcher)
            except Exception:
                logger.exception("The watcher `%s` of %r raised.", watcher.name, asset)
                await asyncio.sleep(_AFTER_A_FAILURE)
            await asyncio.sleep(_BEFORE_RUNNING_AGAIN)
    finally:
        release()


async def _run_once(engine: Engine, asset: Asset, watcher: AssetWatcher) -> None:
    try:
        async with aclosing(watcher.trigger.run()) as events:
            async for event in events:
                await engine.update_asset(asset, {"from_trigger": True, "payload": event.payload})
    finally:
        await watcher.trigger.cleanup()

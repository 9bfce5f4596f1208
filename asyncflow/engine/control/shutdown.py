"""Closing an engine in stages: start nothing, wait, interrupt, and at the deadline give up."""

import asyncio
import sys
from contextlib import nullcontext, suppress

from asyncflow.core.errors import StoreDamaged
from asyncflow.engine.control.storage import Storage
from asyncflow.engine.state.stopping import Stop
from asyncflow.engine.subscribers import logger

_REASON = "interrupted, as the engine was closed"


async def shut_down(storage: Storage, grace_period: float) -> None:
    shared = storage.shared
    shared.closing.set()
    if not (storage.active or shared.background or storage.store or shared.executors.are_in_use):
        return
    cleanup_timeout = shared.cleanup_timeout
    if isinstance(storage.error, StoreDamaged):
        grace_period = cleanup_timeout = min(cleanup_timeout, 0.5)
    anyio = sys.modules.get("anyio")
    # Inside a cancelled anyio scope every await would otherwise be cancelled at once.
    with anyio.CancelScope(shield=True) if anyio else nullcontext():
        try:
            for run in list(storage.active):
                run.suspend() if run.bus.key and not run.stopper else run.stop(Stop.DRAIN, _REASON)
            await _runs_end(storage, grace_period)
        finally:
            try:
                await _interrupt(storage, cleanup_timeout)
            finally:
                try:
                    await shared.executors.close(shared.threads)
                finally:
                    await storage.close(max(cleanup_timeout, 1))


async def _runs_end(storage: Storage, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            for run in list(storage.active):
                await run.until_settled(is_wanted=False)


async def _interrupt(storage: Storage, timeout: float) -> None:
    loop, background = storage.shared.loop, storage.shared.background
    deadline = loop.time() + timeout
    try:
        for run in list(storage.active):
            run.suspend(interrupt=True) if run.bus.key else run.stop(Stop.KILL, _REASON)
        await _runs_end(storage, timeout)
        while (left := deadline - loop.time()) > 0 and (
            cleaning := [task for task, about in background.items() if about and not task.done()]
        ):
            await asyncio.wait(cleaning, timeout=left)
    finally:
        for run in list(storage.active):
            run.end_now()
        for task, description in background.items():
            if task.cancel() and description:
                logger.warning("%s did not stop in time.", description)
    # One pass for the cancellations to arrive, and one for the tasks to be forgotten.
    await asyncio.sleep(0)
    await asyncio.sleep(0)

"""Closing an engine in stages: start nothing, wait, interrupt, and at the deadline give up."""

import asyncio
from contextlib import suppress

from asyncflow.core.errors import StoreDamaged
from asyncflow.engine.host import Host
from asyncflow.engine.leaving import suspend
from asyncflow.engine.stopping import Stop
from asyncflow.engine.subscribers import logger

_REASON = "interrupted, as the engine was closed"


async def shut_down(host: Host, grace_period: float) -> None:
    if not (host.runs.active or host.background or host.keeper or host.executors.are_in_use):
        return
    if host.keeper and isinstance(host.keeper.journal.error, StoreDamaged):
        grace_period = host.cleanup_timeout = min(host.cleanup_timeout, 0.5)
    import anyio

    # Inside a cancelled anyio scope every await would otherwise be cancelled at once.
    with anyio.CancelScope(shield=True):
        try:
            for flow in list(host.runs.active):
                suspend(flow) if flow.key and not flow.stopper else flow.stop(Stop.DRAIN, _REASON)
            await _runs_end(host, grace_period)
        finally:
            try:
                await _interrupt(host)
            finally:
                try:
                    await host.executors.close()
                finally:
                    if host.keeper:
                        await host.keeper.close()


async def _runs_end(host: Host, timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            for flow in list(host.runs.active):
                await flow.ended.wait()


async def _interrupt(host: Host) -> None:
    deadline = host.loop.time() + host.cleanup_timeout
    try:
        for flow in list(host.runs.active):
            suspend(flow, interrupt=True) if flow.key else flow.stop(Stop.KILL, _REASON)
        await _runs_end(host, host.cleanup_timeout)
        while (left := deadline - host.loop.time()) > 0 and (
            cleaning := [
                task for task, about in host.background.items() if about and not task.done()
            ]
        ):
            await asyncio.wait(cleaning, timeout=left)
    finally:
        for flow in list(host.runs.active):
            if flow.stopper and not flow.is_suspended:
                flow.stopper.give_up(flow.everyone())
        for task, description in host.background.items():
            if task.cancel() and description:
                logger.warning("%s did not stop in time.", description)
    # One pass for the cancellations to arrive, and one for the tasks to be forgotten.
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    for flow in list(host.runs.active):  # Its DAG's callback has not stopped.
        flow.retire()

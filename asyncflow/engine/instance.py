"""A task instance: one task in one run, and the coroutine that is its life."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from asyncflow.core.rules import UNFINISHED, Tally, Verdict, decide
from asyncflow.core.states import (
    FAILED,
    FINISHED,
    QUEUED,
    RUNNING,
    SKIPPED,
    UP_FOR_RETRY,
    TaskInstanceState,
)
from asyncflow.core.wording import describe
from asyncflow.engine import slots
from asyncflow.engine.attempt import Attempt
from asyncflow.engine.reasons import explain
from asyncflow.engine.retries import retry_delay
from asyncflow.engine.subscribers import logger

if TYPE_CHECKING:
    from asyncflow.core.events import Event
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.program import Step
    from asyncflow.graph.plan import Node

STRAGGLER_WAIT = 30.0
"""Seconds for which work that outlived its try holds the try's slots, and holds up a retry."""


class Instance:
    __slots__ = (
        "_coroutine",
        "_has_begun",
        "_started",
        "_wake",
        "attempt",
        "event",
        "flow",
        "map_index",
        "node",
        "seen",
        "state",
        "step",
        "try_number",
        "verdict",
        "waiting_for",
    )

    def __init__(self, flow: Flow, node: Node, step: Step) -> None:
        self.flow = flow
        self.node = node
        self.step = step
        self.map_index = -1
        self.state: TaskInstanceState | None = None
        self.event: Event | None = None
        self.try_number = 0
        self.attempt: Attempt | None = None
        self.waiting_for = len(node.upstream)
        self.seen: Tally = 0
        self.verdict: Verdict | None = None
        self._started = self._has_begun = False
        self._coroutine: asyncio.Task[None] | None = None
        self._wake: asyncio.Future[None] | None = None

    async def _live(self) -> None:
        flow, bus = self.flow, self.flow.bus
        self._has_begun = True
        flow.pacer.arrived()
        try:
            if self.verdict is None and self.state is None:
                await self._await_verdict()
            if self.state is not None:  # It was skipped or cancelled meanwhile.
                return None
            verdict = self.verdict
            assert verdict
            if verdict.state is not RUNNING:
                return bus.publish(self, verdict.state, explain(self, verdict))
            while True:
                if claim := flow.claim_for(self.step):
                    await self._await_slots(claim)
                self.try_number += 1
                attempt = self.attempt = Attempt(self, self.attempt)
                bus.publish(self, RUNNING, verdict.reason)
                await attempt.make()
                self._end_try(attempt, claim, verdict.reason)
                if self.step.callbacks or attempt.interruption:
                    await attempt.wind_up()
                attempt.close()
                if self.state is not UP_FOR_RETRY or not await self._await_retry(attempt):
                    return None
        except asyncio.CancelledError:
            self._fail_unless_ended("its coroutine was cancelled")
        except Exception as error:
            logger.exception("The engine failed while running `%s`.", self.node.task_id)
            self._fail_unless_ended(f"the engine failed: {describe(error)}")
        finally:
            self._coroutine = None
            flow.on_coroutine_ended()

    async def _await_verdict(self) -> None:
        wake = self._wake = self.flow.loop.create_future()
        try:
            await wake
        finally:
            self._wake = None
            if wake.done() and not wake.cancelled():
                self.flow.pacer.arrived()

    async def _await_slots(self, claim: slots.Claim) -> None:
        if (full := slots.blocker(claim)) is None:
            return slots.take(claim)
        self.flow.bus.publish(self, QUEUED, f"waiting for room in {full.name}")
        return await self.flow.lobby.wait_for(claim, full)

    def _end_try(self, attempt: Attempt, claim: slots.Claim, why_it_ran: str) -> None:
        flow = self.flow
        if self.state is RUNNING:  # Or else the run has given up waiting for it.
            flow.bus.publish(self, attempt.state, attempt.reason or why_it_ran)
            if attempt.skips and attempt.state is not UP_FOR_RETRY:
                flow.skip(self, attempt.skips)
        assert self.event
        attempt.ended = self.event.time
        if claim and attempt.leftovers:
            flow.host.in_background(self._release_later(attempt, claim))
        elif claim:
            slots.release(claim)

    async def _release_later(self, attempt: Attempt, claim: slots.Claim) -> None:
        await attempt.await_leftovers(STRAGGLER_WAIT)
        slots.release(claim)

    async def _await_retry(self, attempt: Attempt) -> bool:
        """Returns false if there is to be no retry after all."""
        flow = self.flow
        seed = f"{flow.info.run_id}/{self.node.task_id}/{self.map_index}"
        delay = retry_delay(self.node.task, attempt.number, seed) if flow.host.delays else 0
        due = flow.loop.time() + delay
        if attempt.interruption and not await attempt.await_leftovers(STRAGGLER_WAIT):
            attempt.state = FAILED
            flow.bus.publish(self, FAILED, attempt.still_running(STRAGGLER_WAIT))
            await attempt.wind_up()
            return False
        await asyncio.sleep(due - flow.loop.time())
        return True

    def _fail_unless_ended(self, reason: str) -> None:
        if self.state not in FINISHED:
            self.flow.bus.publish(self, FAILED, reason)

    # What follows is called from outside the coroutine, and never waits.

    @property
    def tally(self) -> Tally:
        return self.seen | UNFINISHED if self.waiting_for else self.seen

    def start(self) -> None:
        """See that the coroutine exists. There is no need of it before an upstream has started."""
        if not self._started:
            self._started = True
            self.flow.pacer.admit(self)

    def on_upstream_ended(self, bit: Tally) -> None:
        self.waiting_for -= 1
        self.seen |= bit
        if self.verdict is None:
            self.judge()

    def judge(self) -> None:
        self.verdict = decide(
            self.node.rule, self.seen | UNFINISHED if self.waiting_for else self.seen
        )
        if self.verdict is not None and (self._wake is not None or not self._started):
            self._started = True
            self.flow.pacer.admit(self)

    def proceed(self) -> bool:
        """The pacer's call to create or wake the coroutine. False if there is no need."""
        if self.state is not None:
            return False
        flow = self.flow
        if self._wake is None:
            flow.coroutines += 1
            # Not `create_task`: under a host's eager task factory a long chain would recurse.
            self._coroutine = asyncio.Task(
                self._live(), loop=flow.loop, name=self.node.task_id, context=flow.context.copy()
            )
        elif self._wake.done():
            return False
        else:
            self._wake.set_result(None)
        return True

    def end_unless_running(self, reason: str) -> None:
        """End it now if it is only waiting: as skipped, or as failed if it has had a try."""
        if self.state is not RUNNING and self.state not in FINISHED:
            self.flow.bus.publish(self, FAILED if self.try_number else SKIPPED, reason)
            self.cancel_coroutine()

    def cancel_coroutine(self) -> None:
        # One that has not begun would never reach its `finally`. It will see its state and return.
        if self._coroutine and self._has_begun:
            self._coroutine.cancel()

    @property
    def is_alive(self) -> bool:
        return self._coroutine is not None

    @property
    def xcoms(self) -> dict[str, Any]:
        return self.attempt.xcoms if self.attempt else {}

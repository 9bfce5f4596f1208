"""A task instance: one task in one run, and the coroutine that is its life."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Iterable, Sequence
from time import time
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import AirflowTaskTerminated, AsyncflowError, MappingError
from asyncflow.core.rules import BIT, UNFINISHED, Role, Tally, Verdict, decide, tally_of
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
from asyncflow.engine.attempt import INTERRUPTED, STRAGGLER_WAIT, Attempt
from asyncflow.engine.deadlines import TaskDeadline
from asyncflow.engine.reasons import explain
from asyncflow.engine.retries import retry_delay
from asyncflow.engine.subscribers import logger

if TYPE_CHECKING:
    from asyncflow.core.events import Event
    from asyncflow.core.outcomes import Outcome
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.program import Step
    from asyncflow.graph.plan import Node


_GOING_ON = Verdict(RUNNING, "")


class Instance:
    __slots__ = (
        "_has_begun",
        "_started",
        "_wake",
        "attempt",
        "cleared_at",
        "coroutine",
        "event",
        "flow",
        "forgiven",
        "is_detached",
        "map_index",
        "node",
        "predecessor",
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
        self.cleared_at = 0
        """The number of its last try before it was cleared."""
        self.forgiven = 0
        """How many of its tries do not count against its retries."""
        self.attempt: Attempt | None = None
        self.waiting_for = node.waits_for
        self.seen: Tally = 0
        self.verdict: Verdict | None = None
        self._started = self._has_begun = self.is_detached = False
        self.predecessor: asyncio.Task[None] | None = None
        """The coroutine that it had before it was cleared."""
        self.coroutine: asyncio.Task[None] | None = None
        self._wake: asyncio.Future[None] | None = None

    async def _live(self) -> None:
        self._has_begun = True
        self.flow.pacer.arrived()
        try:
            if self.verdict is None and not (self.state in FINISHED or self.is_detached):
                await self._await_verdict()
            if self.verdict and not (self.state in FINISHED or self.is_detached):
                await self._act_on(self.verdict)
        except asyncio.CancelledError:
            self._fail_unless_ended("its coroutine was cancelled")
        except Exception as error:
            logger.exception("The engine failed while running `%s`.", self.node.task_id)
            self._fail_unless_ended(f"the engine failed: {describe(error)}")
        finally:
            self.let_go()

    def is_due(self) -> bool:
        return not (self.state in FINISHED or self.is_detached or self.flow.is_suspended)

    async def _act_on(self, verdict: Verdict) -> None:
        flow, step = self.flow, self.step
        if (
            step.looks_back
            and not self.has_had_a_try
            and (
                verdict.state is RUNNING
                or (verdict.state is SKIPPED and step.task.wait_for_past_depends_before_skipping)
            )
        ):
            await flow.past_wait(step.task).until_over(self)
        if verdict.state is not RUNNING and not self.has_had_a_try:
            return flow.bus.publish(self, verdict.state, explain(self, verdict))
        if flow.stragglers and self.node.task.is_teardown:
            # It must not pull a resource from under a thread that still uses it.
            scope = [*self.node.upstream, *(link.node for link in self.node.sources)]
            await self._await_stragglers({flow.plan.nodes[index].task_id for index in scope})
        if step.total_timeout:
            TaskDeadline(self, step.total_timeout)
        attempt = await self._follow_on(self.attempt) if self.attempt else Attempt(self)
        while attempt:
            try:
                if step.has_own_limits:
                    await self._await_own_limits(attempt)
                if not attempt.is_restored:
                    if step.executor:
                        await attempt.await_place()
                    elif claim := flow.limits.while_running(step):
                        attempt.claim = await self.await_slots(claim)
                    attempt.begin()
                    flow.bus.publish(self, RUNNING, verdict.reason)
                await attempt.make()
                self._publish_end(attempt, attempt.reason or verdict.reason)
            finally:
                if attempt.claim or attempt.open_claim:
                    attempt.release_slots()
            if step.winds_up or attempt.interruption:
                await attempt.wind_up()
            attempt.close()
            is_retried = self.state is UP_FOR_RETRY and await self._await_retry(attempt)
            attempt = Attempt(self) if is_retried else None
        return None

    async def _follow_on(self, last: Attempt) -> Attempt | None:
        """The try to make, for an instance that was cleared or read from a store."""
        if self.is_in_a_try:
            return last
        if self.state is UP_FOR_RETRY:
            return Attempt(self) if await self._await_retry(last) else None
        if self.predecessor:
            await asyncio.wait([self.predecessor], timeout=STRAGGLER_WAIT)
            self.predecessor = None
        if last.interruption:
            await self._await_stragglers({self.node.task_id}, self.map_index)
        return Attempt(self)

    async def _await_stragglers(self, task_ids: set[str], map_index: int | None = None) -> None:
        deadline = self.flow.loop.time() + STRAGGLER_WAIT
        for attempt in list(self.flow.stragglers):
            if (
                attempt.leftovers
                and attempt.task_id in task_ids
                and map_index in (None, attempt.map_index)
            ):
                await attempt.await_leftovers(deadline - self.flow.loop.time())

    async def _await_verdict(self) -> None:
        wake = self._wake = self.flow.loop.create_future()
        try:
            await wake
        finally:
            self._wake = None
            if wake.done() and not wake.cancelled():
                self.flow.pacer.arrived()

    async def _await_own_limits(self, attempt: Attempt) -> None:
        """Its key's turn comes first, so that one slow key holds nothing that others need."""
        if limit := self.step.task._bounds.limit:
            from asyncflow.engine.keyed import Turn

            attempt.turn = Turn(attempt, limit)
            attempt.open_claim = await self.await_slots(attempt.turn.claim)
        claim = await self.await_slots(self.flow.limits.while_open(self.step))
        attempt.open_claim += claim

    async def await_slots(self, claim: slots.Claim) -> slots.Claim:
        if full := slots.take(claim):
            is_news = self.state is None or self.state is UP_FOR_RETRY
            if is_news and full.is_full(dict(claim)[full]):
                self.flow.bus.publish(self, QUEUED, f"waiting for room in {full.name}")
            await self.flow.lobby.wait_for(
                claim, full, self.node.weight, self.step.task.priority_weight
            )
        return claim

    def _publish_end(self, attempt: Attempt, reason: str) -> None:
        if self.coroutine is None or self.is_detached:  # The run has gone on without it.
            return
        if attempt.leftovers:
            self.flow.stragglers.append(attempt)
        self.flow.bus.publish(self, attempt.state, reason)
        attempt.ended = self.event.time  # type: ignore[union-attr]
        if attempt.skips and attempt.state is not UP_FOR_RETRY:
            self.flow.apply_skips(self)
        if attempt.state is FAILED:
            self.flow.on_failure(self)
        elif attempt.updates:
            self.flow.host.assets.add(attempt.updates)

    async def _await_retry(self, attempt: Attempt) -> bool:
        """Returns false if there is to be no retry after all."""
        if not self.is_due() and self.state is not FAILED:
            return False
        host = self.flow.host
        due = host.elapsed() + (retry_delay(attempt) if host.delays else 0)
        if attempt.is_restored:
            due -= time() - (attempt.ended or 0)
        try:
            if not attempt.interruption or await attempt.await_leftovers(STRAGGLER_WAIT):
                await host.clock.sleep(due - host.elapsed())
                return True
            self._fail_unless_ended(attempt.still_running())
        except asyncio.CancelledError:
            self._fail_unless_ended("its coroutine was cancelled")
        if self.state is FAILED and attempt.state is not FAILED:
            attempt.state = FAILED
            await attempt.wind_up()
        return False

    def _fail_unless_ended(self, reason: str) -> None:
        if self.coroutine and self.is_due():
            self.flow.bus.publish(self, FAILED, reason)
            self.flow.on_failure(self)

    # The bus calls what follows, and none of it waits.

    def announce_start(self) -> None:
        instances = self.flow.instances
        for index in self.node.downstream:
            instances[index].start()

    def announce_end(self, bit: Tally) -> None:
        flow = self.flow
        flow.unfinished -= 1
        for link in self.node.links:
            flow.instances[link.node].hear(link.role, bit, link.paired)
        for index in self.node.downstream:
            flow.instances[index].on_upstream_ended(bit)

    def start(self) -> None:
        """See that the coroutine exists. There is no need of it before an upstream has started."""
        if not self._started:
            self._started = True
            self.flow.pacer.admit(self)

    def on_upstream_ended(self, bit: Tally) -> None:
        self.waiting_for -= 1
        self.seen |= bit
        # `judge`, written out: this is the hottest path.
        if (
            self.verdict is None
            and (verdict := decide(self.node.rule, tally_of(self.seen, self.waiting_for)))
            is not None
        ):
            self.verdict = verdict
            if self._wake is not None or not self._started:
                self._started = True
                self.flow.pacer.admit(self)

    def hear(self, role: Role, bit: Tally, paired: bool = False) -> None:
        """The same, for an end in any role."""
        self.waiting_for -= role.one
        self.seen |= role.shifted(bit)
        self.judge()

    def tally(self) -> Tally:
        return tally_of(self.seen, self.waiting_for)

    def judge(self) -> None:
        if self.verdict is None and (verdict := decide(self.node.rule, self.tally())) is not None:
            self.verdict = verdict
            if self._wake is not None or not self._started:
                self._started = True
                self.flow.pacer.admit(self)

    def proceed(self) -> bool:
        """The pacer's call to create or wake the coroutine. False if there is no need."""
        if self.state in FINISHED or self.is_detached:
            return False
        if self._wake is None:
            self.coroutine = self.flow.spawn(self._live(), self.node.task_id)
        elif self._wake.done():
            return False
        else:
            self._wake.set_result(None)
        return True

    # The run calls what follows.

    @property
    def is_in_a_try(self) -> bool:
        return (
            self.attempt is not None and self.attempt.ended is None and self.state not in FINISHED
        )

    @property
    def has_had_a_try(self) -> bool:
        return self.try_number > self.cleared_at

    @property
    def is_alive(self) -> bool:
        return self.coroutine is not None

    def end_if_waiting(self, reason: str, state: TaskInstanceState | None = None) -> None:
        """End it now unless it is in a try: as skipped, or as failed if it has had one."""
        if self.state not in FINISHED and not self.is_in_a_try:
            self.flow.bus.publish(
                self, state or (FAILED if self.has_had_a_try else SKIPPED), reason
            )
            self.cancel_coroutine()

    def cut_short(self, cause: AsyncflowError, state: TaskInstanceState | None = None) -> None:
        """End it, in a try or not, while its run goes on."""
        self.end_if_waiting(str(cause), state)
        for each in self.each():
            if each.attempt and each.is_in_a_try and not each.attempt.interruption:
                each.attempt.interrupt(cause)
                each.cancel_coroutine()

    def skip(self, reason: str, map_index: int) -> None:
        """A branch's word, which a mapped branch has only for the same index."""
        if map_index in (-1, self.map_index) and not self.has_had_a_try:
            self.end_if_waiting(reason)

    def pick_up(self) -> None:
        """It had started before its run was resumed, so its upstreams have no more say."""
        if not self.coroutine:
            self.verdict = _GOING_ON
            self.start()

    def detach(self) -> None:
        """From now on nothing that it does is heard."""
        self.is_detached = True
        self.cancel_coroutine()

    def suspend(self, interrupt: bool) -> None:
        """Stop without a word to the store, which then holds what a crash would have left."""
        attempt = self.attempt
        if attempt and self.is_in_a_try and (interrupt or attempt.is_paused):
            if attempt.is_paused or not self._has_begun:
                attempt.cancel_leftovers()  # No `on_kill`: what it waits for is to go on.
            else:
                attempt.interrupt(AirflowTaskTerminated(INTERRUPTED))
            self.detach()
        elif self.coroutine and not self._has_begun:
            self.detach()
        elif interrupt or not attempt or attempt.is_over:
            self.cancel_coroutine()

    def cancel_coroutine(self) -> None:
        # One that has not begun would never reach its `finally`. It will see its state and return.
        if self.coroutine and self._has_begun:
            self.coroutine.cancel()

    def let_go(self) -> None:
        """The run waits for its coroutine no more."""
        if self.coroutine:
            self.coroutine = None
            self.flow.on_coroutine_ended()

    # A mapped task answers what follows for all of its instances.

    def each(self, *, all: bool = False) -> Iterable[Instance]:
        """With `all`, also the instances that have had no need to exist yet."""
        return (self,)

    def dormant(self) -> Iterable[Instance]:
        """Those from before its list was cleared, while there is no new one."""
        return ()

    def made(self) -> Iterable[Instance]:
        """Its members that exist, dormant or not."""
        return ()

    def unlink(self) -> None:
        self.attempt = None

    def at(self, map_index: int) -> Instance:
        return self

    def outcomes(self) -> list[Outcome[Any]]:
        raise MappingError(f"`{self.node.task_id}` is not mapped, so it has no outcomes.")

    def bits(self) -> Tally:
        return BIT.get(self.state, UNFINISHED)

    def summary(self) -> TaskInstanceState | None:
        return self.state

    def states(self) -> set[str | None]:
        return {self.state}

    def values(self, key: str, indexes: Collection[int] | None = None) -> dict[int, Any]:
        xcoms = self.xcoms
        wanted = key in xcoms and (indexes is None or self.map_index in indexes)
        return {self.map_index: xcoms[key]} if wanted else {}

    @property
    def xcoms(self) -> dict[str, Any]:
        return self.attempt.xcoms if self.attempt and self.has_had_a_try else {}

    @property
    def mapped_items(self) -> Sequence[Any] | None:
        return None

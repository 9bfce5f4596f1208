"""A run from the inside: its instances, how it begins, and how it ends."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Coroutine, Iterable, Iterator
from contextvars import copy_context
from functools import partial
from time import time
from typing import TYPE_CHECKING, Any

from asyncflow.core import rules
from asyncflow.core.errors import EngineClosed
from asyncflow.core.rules import BIT
from asyncflow.core.states import ENDED_RUN, DagRunState, DagRunType, TaskInstanceState
from asyncflow.core.wording import listing
from asyncflow.engine import slots
from asyncflow.engine.bus import Bus
from asyncflow.engine.dag_callbacks import call_back
from asyncflow.engine.instance import Instance
from asyncflow.engine.latch import Latch
from asyncflow.engine.limits import RunLimits
from asyncflow.engine.mapping import Fan
from asyncflow.engine.pacer import Pacer
from asyncflow.engine.past import PastWait
from asyncflow.engine.stopping import Stop, Stopper
from asyncflow.runtime.backend import InstanceSummary, current_try

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt
    from asyncflow.engine.host import Host
    from asyncflow.engine.program import Program
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.task import Task
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.runtime.waiting import Deadline


class Flow:
    __slots__ = (
        "__weakref__",
        "_claim",
        "_deadlines",
        "_past_waits",
        "_stuck",
        "admission",
        "bus",
        "callback",
        "children",
        "claimant",
        "context",
        "coroutines",
        "cut_off",
        "dialect",
        "ended",
        "ending",
        "explained",
        "graph",
        "host",
        "info",
        "instances",
        "is_ending",
        "is_passive",
        "is_queued",
        "is_suspended",
        "key",
        "limits",
        "lobby",
        "loop",
        "orphans",
        "pacer",
        "plan",
        "program",
        "pushers",
        "ready_since",
        "signals",
        "started",
        "stopper",
        "stragglers",
        "unfinished",
        "version",
    )
    updates_assets = True

    def __init__(self, host: Host, info: RunInfo, program: Program) -> None:
        self.host = host
        self.loop = host.loop
        self.context = copy_context()
        """Each instance starts from the context variables of whoever started the run."""
        if current_try.get() is not None:
            self.context.run(current_try.set, None)
        self.bus = Bus(info.dag_id, info.run_id, host.events)
        self.lobby = slots.Lobby(host.gate.queued)
        self.is_queued = False
        self.children: dict[Flow, None] = {}
        """The runs that its tasks have started."""
        self.stragglers: list[Attempt] = []
        """Its tries that were stopped, and whose threads may still be running."""
        self.signals: dict[tuple[str, int], Any] = {}
        """Those that it has been sent, by task and map index, unless a store has them."""
        self.coroutines = 0
        self.ended = Latch()
        """Set when there is no more to wait for here: it has ended, or is held or suspended."""
        self.ending: asyncio.Task[None] | None = None
        """Calls its DAG's callback, and gives the run up."""
        self.callback: Attempt | None = None
        """What its DAG's callback ran as."""
        self.explained: tuple[object, str] = None, ""

        # What follows is for a stored run.
        self.key, self.version, self.graph = 0, -1, ""
        self.claimant: DAG | None = None
        """The DAG under which this engine adopts the run, should it have no owner."""
        self.orphans: Collection[str] = ()
        """The marks of the commands that were still running when it was adopted."""
        self.ready_since: dict[tuple[str, int], float] | None = None
        """When the `total_timeout`s began that were running as it was resumed."""
        self.reset(info, program)

    def reset(self, info: RunInfo, program: Program, *, is_passive: bool = False) -> None:
        """Go back to before anything happened. A passive run is judged, but never started."""
        self.info = info
        self.dialect = info.dag.dialect
        self.plan = program.plan
        self.program = program
        self.is_passive = is_passive
        self.limits = RunLimits(self.host.limits, info.dag)
        self.cut_off: set[Instance] = set()
        """Those that were skipped because it was stopped."""
        self.pacer = Pacer()
        self.started: float | None = None
        self.is_suspended = False
        self._claim: slots.Claim = ()
        self.admission: asyncio.Task[None] | None = None
        self._deadlines: tuple[Deadline, ...] = ()
        self.rewire()

    def rewire(self) -> None:
        """Give it fresh instances, which have heard of nothing."""
        steps = self.program.steps
        self.instances = [
            (Fan if node.expansion else Instance)(self, node, steps[node.index])
            for node in self.plan.nodes
        ]
        self.unfinished = len(self.instances)
        """Nodes, so a mapped task counts once."""
        self.pushers: dict[str, list[Instance]] = {}
        """Who pushed each XCom key, in order, in a dialect whose pulls may search all tasks."""
        self._stuck: asyncio.Future[str] | None = None
        self._past_waits: dict[str, PastWait] = {}
        self.stopper: Stopper | None = None
        self.is_ending = False
        if self.info.ended is not None:
            self.info.ended = self.started = None
            self.pacer = Pacer()
        self.ended.clear()

    def replay(self, marks: Iterable[tuple[Instance, TaskInstanceState]] = ()) -> None:
        """Tell everyone of the instances that had ended before, as if they ended now."""
        for instance in self.instances:
            if instance.state in BIT:
                instance.announce_end(BIT[instance.state])
            elif isinstance(instance, Fan):
                instance.expand_again()
        for instance, state in marks:
            self.bus.publish(instance, state, f"it was marked as {state}")
        tried = [each for each in self.each() if each.attempt and each.has_had_a_try]
        for instance in sorted(tried, key=lambda each: each.event.time if each.event else 0):
            if instance.state in BIT:
                self.apply_skips(instance)
            else:
                instance.pick_up()
            for key in instance.xcoms if self.dialect.pull_searches_all_tasks else ():
                self.pushers.setdefault(key, []).append(instance)

    def publish(self, state: DagRunState, reason: str = "") -> None:
        self.bus.publish_run(state, reason)
        if state in ENDED_RUN:
            self.info.ended = self.bus.history[-1].time
            self.info.deadline = None  # It does not hold for a run that is cleared later.
        if self.bus.journal:
            self.save()
        if self.host.run_changes.callbacks and not self.is_passive:
            self.host.run_changes.notify(self)

    def save(self) -> None:
        if self.bus.journal:
            self.bus.journal.note_run(self)

    def begin(self) -> None:
        info = self.info
        self.host.runs.add(self)
        if info.deadline:
            self._stop_at(info.deadline, info.deadline - info.created, Stop.CANCEL)
        if not (self.is_ending or self.host.gate.admit(self)):
            self._count_as_queued(True)
            if self.bus.run_has_ended:
                self.publish(DagRunState.QUEUED, "it was cleared")

    def _count_as_queued(self, is_queued: bool) -> None:
        self.lobby.count(is_queued - self.is_queued)
        self.is_queued = is_queued

    def _stop_at(self, moment: float, allowed: float, how: Stop) -> None:
        stop = partial(self.stop, how, f"the run timed out after {round(allowed, 6):g} s")
        if (left := moment - time()) > 0:
            self._deadlines += (self.host.clock.set_deadline(left, stop),)
        else:
            stop()

    def seek_room(self) -> None:
        """The gate's call."""
        # Later runs may be waiting for this one, and must not keep it out.
        goes_first = self.program.looks_back and self.host.runs.is_overtaken(self.info)
        claim = () if goes_first else self.limits.of_run()
        if claim and (full := slots.take(claim)):
            self._count_as_queued(True)
            if full.is_full(1) or self.bus.run_state is not DagRunState.QUEUED:
                self.publish(DagRunState.QUEUED, f"waiting for room in {full.name}")
            self.admission = self.host.in_background(self._await_admission(claim))
        else:
            self._start(claim)

    async def _await_admission(self, claim: slots.Claim) -> None:
        if full := slots.take(claim):  # A run may have ended since it was found full.
            await self.lobby.wait_for(claim, full)
        self.admission = None
        self._start(claim)

    def _start(self, claim: slots.Claim) -> None:
        if self.is_queued:
            self._count_as_queued(False)
        self._claim, self.started = claim, self.started or time()
        self.publish(DagRunState.RUNNING)
        if timeout := self.info.dag.dagrun_timeout:
            seconds = timeout.total_seconds()
            self._stop_at(self.started + seconds, seconds, Stop.TIMEOUT)
        self.pacer.open()
        self.judge_openers()

    def past_wait(self, task: Task) -> PastWait:
        if task.task_id not in self._past_waits:
            wait = self._past_waits[task.task_id] = PastWait(self, task)
            self._deadlines += (wait,)
        return self._past_waits[task.task_id]

    @property
    def stuck(self) -> asyncio.Future[str]:
        """Resolved, with the reason, if it cannot go on until someone mends an earlier run."""
        self._stuck = self._stuck or self.loop.create_future()
        return self._stuck

    def note_stuck(self, reason: str) -> None:
        if not self.stuck.done():
            self.stuck.set_result(reason)

    def _skip_tasks_out_of_date(self) -> None:
        date = self.info.logical_date
        for task in self.program.dated:
            if not (task.start_date or date) <= date <= (task.end_date or date):
                reason = "the run's logical date is outside its start_date and end_date"
                self.instance_of(task.task_id).skip(reason, -1)

    def judge_openers(self) -> None:
        if self.program.dated and self.info.run_type is DagRunType.SCHEDULED:
            self._skip_tasks_out_of_date()
        for index in self.plan.mapped:
            fan: Any = self.instances[index]
            if fan.items is None and fan.state is None and not fan.node.expansion.outputs():
                fan.expand()  # A list that is written in the DAG has its instances from the start.
        for index in self.plan.openers:
            self.instances[index].judge()
        self.end_if_done()

    def spawn(self, coroutine: Coroutine[Any, Any, None], name: str) -> asyncio.Task[None]:
        """The run does not end until the coroutine has called `on_coroutine_ended`."""
        self.coroutines += 1
        # Not `create_task`: under a host's eager task factory a long chain would recurse.
        return asyncio.Task(coroutine, loop=self.loop, name=name, context=self.context.copy())

    @property
    def run_state(self) -> str:
        return self.bus.run_state

    def instance_of(self, task_id: str) -> Instance:
        return self.instances[self.plan.positions[task_id]]

    def each(self, *, all: bool = False) -> Iterator[Instance]:
        for instance in self.instances:
            yield from instance.each(all=all)

    def summaries(self) -> list[InstanceSummary]:
        def summarise(each: Instance, last: Attempt | None) -> InstanceSummary:
            times = (last.started, last.ended) if last else (None, None)
            return InstanceSummary(
                each.node.task_id, each.map_index, each.state, each.try_number, *times
            )

        return [summarise(each, each.attempt) for each in self.each()]

    def everyone(self) -> list[Instance]:
        """With the dormant ones."""
        return [each for task in self.instances for each in (*task.each(), *task.dormant())]

    def apply_skips(self, by: Instance) -> None:
        positions, children = self.plan.positions, by.node.task.downstream_task_ids
        for task_ids, reason in by.attempt.skips if by.attempt else ():
            for index in sorted(positions[name] for name in task_ids if name in positions):
                node = self.plan.nodes[index]
                if (
                    by.map_index < 0
                    or node.expansion is by.node.expansion
                    or node.task_id in children
                ):
                    self.instances[index].skip(reason, by.map_index)

    def pull(
        self, task_id: str | None, key: str, indexes: Collection[int] | None
    ) -> dict[int, Any]:
        sources: Iterable[Instance] = ()
        if task_id is None:
            sources = (
                self.instances[each.node.index] for each in reversed(self.pushers.get(key, ()))
            )
        elif task_id in self.plan.positions:
            sources = (self.instance_of(task_id),)
        for instance in sources:
            if values := instance.values(key, indexes):
                return values
        return {}

    def on_failure(self, instance: Instance) -> None:
        is_tolerated = not self.instances[instance.node.index].bits() & rules.FAILED
        if self.info.dag.fail_fast and not self.stopper and not is_tolerated:
            self.stop(
                Stop.FAIL_FAST, f"`{instance.node.task_id}` failed, and the DAG has fail_fast"
            )

    def cancel(self, reason: str) -> None:
        if self.ending and self.callback:
            self.loop.call_later(self.host.cleanup_timeout, self.ending.cancel)
        self.stop(Stop.CANCEL, reason)

    async def wait(self) -> None:
        await self.ended.wait()
        if self.is_suspended and self.info.ended is None:
            raise EngineClosed(
                f"The engine closed first. The run {self.info.run_id} can be resumed."
            )

    def stop(self, how: Stop, reason: str, *, is_resumed: bool = False) -> None:
        if self.is_ending or self.ended.is_set():
            return
        if self.admission and not self.started:  # Or else it has teardowns to run once admitted.
            self.admission.cancel()
        self.stopper = self.stopper or Stopper(self, reason)
        self.stopper.cut_short |= is_resumed
        self.stopper.apply(how, reason)
        if self.stopper.cut_short:
            self.save()
        self.end_if_done()

    @property
    def callback_log_source(self) -> tuple[int, str, int, int]:
        """Where the store keeps the log of its DAG's callback."""
        return self.key, "", -1, 0

    @property
    def halted(self) -> str | None:
        return self.stopper.reason if self.stopper else None

    def stops(self, instance: Instance) -> bool:
        """Whether the instance is to begin nothing more."""
        return self.stopper is not None and not self.stopper.spares(instance)

    def on_coroutine_ended(self) -> None:
        self.coroutines -= 1
        if not self.coroutines:
            self.end_if_done()

    def end_if_done(self) -> None:
        if self.coroutines or self.is_ending or (self.unfinished and not self.is_suspended):
            return
        self.is_ending = True
        callbacks = None if self.unfinished else self._conclude()
        self.stand_down()
        if self.is_passive:
            return
        if self.bus.journal or callbacks:
            ending = self._wind_up(callbacks)
            self.ending = self.context.copy().run(
                self.host.in_background, ending, f"The end of {self.info.dag_id}"
            )
        else:
            self.retire()

    def stand_down(self) -> None:
        for pending in (*self._deadlines, self.stopper, self.admission):
            if pending:
                pending.cancel()
        self._deadlines = ()
        if self.is_queued:
            self.host.gate.withdraw(self)
            self._count_as_queued(False)
        if self._claim:
            slots.release(self._claim)
            self._claim = ()

    def _conclude(self) -> Any:
        """Publish how the run has ended, and return the DAG's callbacks for that."""
        if self.stopper and self.stopper.cut_short:
            self.publish(DagRunState.FAILED, self.stopper.reason)
        elif any(self.instances[index].bits() & rules.FAILURE for index in self.plan.deciding):
            failed = (each.node.task_id for each in self.instances if each.bits() & rules.FAILED)
            self.publish(DagRunState.FAILED, f"{listing(failed) or 'a task'} failed")
        elif undone := self.cut_off and [e.node.task_id for e in self.each() if e in self.cut_off]:
            names = listing(dict.fromkeys(undone))
            self.publish(DagRunState.FAILED, f"{names} did not run, as the run had been stopped")
        else:
            self.publish(DagRunState.SUCCESS)
            return self.info.dag.on_success_callback
        return self.info.dag.on_failure_callback

    async def _wind_up(self, callbacks: Any) -> None:
        try:
            if callbacks and self.instances:
                if self.bus.journal:
                    await self.bus.journal.committed()
                await call_back(self, callbacks)
            if self.bus.journal and self.host.keeper:
                await self.host.keeper.give_up(self)
        finally:
            if self.ending is asyncio.current_task():  # Or else it has been abandoned.
                self.ending = None
                self.retire()

    def retire(self) -> None:
        if self in self.host.runs.active:
            self.host.runs.retire(self)
        if self.is_suspended:
            self.bus.close()
        self.ended.set()
        if self.host.retirements.callbacks:
            self.host.retirements.notify(self.info.dag_id)

"""Ending a run before its time."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from enum import Enum, auto
from typing import TYPE_CHECKING

from asyncflow.core.errors import AirflowSkipException, AirflowTaskTerminated
from asyncflow.core.rules import Role
from asyncflow.core.states import FAILED, FINISHED, SKIPPED
from asyncflow.core.wording import listing
from asyncflow.engine.state.phases import RUNNING
from asyncflow.engine.subscribers import logger

if TYPE_CHECKING:
    from asyncflow.engine.capacity.slicer import Sliceable
    from asyncflow.engine.state.instance import Instance
    from asyncflow.engine.state.run import RunState

CANCELLED, STOPPED_BY_PARENT = "the run was cancelled", "its parent has stopped it"
STOPPED_BY_STARTER = "the task that started it was stopped"
CANCELS = CANCELLED, STOPPED_BY_PARENT, STOPPED_BY_STARTER
"""A stored run is known to have been cancelled by its reason, so these texts must stay."""
CALLBACK_WAIT = 60.0
"""Seconds. An alert must not be cut short because its run has been stopped."""
BRIEF_CALLBACK_WAIT = 2.0
"""Seconds that a request waits for a callback, which may be what has made it."""


class Stop(Enum):
    """The names are part of the stored format."""

    CANCEL = auto()
    """Fail what runs and skip what waits, but for the teardowns of setups."""
    FAIL_FAST = auto()
    """The same, but for all teardowns."""
    TIMEOUT = auto()
    """Skip all that has not ended, as Airflow does."""
    DRAIN = auto()
    """Start nothing, and let running tries finish. A run that was stopped keeps its teardowns."""
    KILL = auto()
    """Fail what runs and skip what waits."""


class Stopper:
    def __init__(self, how: Stop, reason: str, had_started: bool) -> None:
        self.how, self.reason = how, reason
        self._had_started = had_started
        self.has_cut_short = not had_started
        """If not, all its work had been done anyway, and the run may still succeed."""

    def spares(self, instance: Instance) -> bool:
        while caller := instance.caller:
            instance = caller
        node = instance.node
        if not node.task.is_teardown or not self._had_started:
            return False
        has_setup = any(link.role is Role.SETUP for link in node.sources)
        return self.how is Stop.FAIL_FAST or (self.how is Stop.CANCEL and has_setup)

    def apply(self, run: RunState, how: Stop, reason: str) -> Sliceable:
        graph, is_timeout = run.graph, how is Stop.TIMEOUT
        cause = AirflowSkipException if is_timeout else AirflowTaskTerminated
        graph.stop_reasons += (reason,)
        alive = []
        # From the bottom up, so that no end is a verdict for another that is about to be ended.
        for task in reversed(graph.tasks):
            for each in () if self.spares(task) else task.everyone(all=True):
                if graph.ledgers and self.spares(each):
                    continue
                if each.end_if_waiting(reason, SKIPPED if is_timeout else None):
                    self._note_cut(run, each if each.state is SKIPPED else None)
                elif (record := each.open_try) and (record.is_paused or how is not Stop.DRAIN):
                    self._note_cut(run, each if is_timeout and not record.interruption else None)
                    each.interrupt(cause(reason))
                if each.coroutine or each.open_try:
                    alive.append(each)
                yield
        if how is not Stop.DRAIN:
            await_stop(run, alive)
            if graph.owed:
                _end_before_callbacks_soon(run)

    def cut_off(self, run: RunState, instance: Instance) -> None:
        """One that has come to be since."""
        if instance.end_if_waiting(self.reason):
            self._note_cut(run, instance)

    def _note_cut(self, run: RunState, skipped: Instance | None) -> None:
        if skipped:
            run.graph.cut_off.add(skipped)
        if not self.has_cut_short:
            self.has_cut_short = True
            run.save()


def await_stop(run: RunState, cancelled: list[Instance]) -> None:
    """Their code gets the engine's `cleanup_timeout`, and their callbacks `CALLBACK_WAIT` more."""

    def give_up_on_code() -> None:
        give_up(run, [each for each in cancelled if each not in each.graph.owed])
        if calling := [each for each in cancelled if each.coroutine]:
            run.cancel_at_end(later(CALLBACK_WAIT, _give_up_on_callbacks, run, calling))

    if cancelled:
        later = run.shared.loop.call_later
        run.cancel_at_end(later(run.shared.cleanup_timeout, give_up_on_code))


def _end_before_callbacks_soon(run: RunState) -> None:
    """One of them may have asked for the stop from another process, and be waiting for the end."""

    def look() -> None:
        count = sum(each.coroutine is not None for each in run.graph.owed)
        if run.stopper and run.graph.owed and not (count and run.end_before_callbacks(count)):
            _end_before_callbacks_soon(run)

    if run.phase is RUNNING:
        run.cancel_at_end(run.shared.loop.call_later(BRIEF_CALLBACK_WAIT, look))


async def await_callbacks(run: RunState) -> None:
    """Those of its tasks that were under way as it ended."""
    if calling := {each.coroutine: each for each in run.graph.owed if each.coroutine}:
        try:
            await asyncio.wait(calling, timeout=CALLBACK_WAIT)
            _give_up_on_callbacks(run, list(calling.values()))
            if run.graph.owed:  # Failure callbacks, which have waited for a retry callback.
                run.hurry_end()
        finally:
            give_up(run, calling.values())


def _give_up_on_callbacks(run: RunState, instances: list[Instance]) -> None:
    stubborn = [each for each in instances if each.coroutine and each in each.graph.owed]
    for each in stubborn:
        if each.is_in_callback and not each.is_detached:  # Or the run's end would call it again.
            each.note_callbacks(None)
    give_up(run, stubborn)


def give_up(run: RunState, instances: Iterable[Instance]) -> None:
    """Go on without those of them that have ignored their cancellation."""
    if stubborn := [instance for instance in instances if instance.coroutine]:
        names = listing((instance.name for instance in stubborn), 20)
        logger.warning("%s of %s %s did not stop in time.", names, run.info.dag_id, run.info.run_id)
    for instance in stubborn:
        record = instance.open_try
        cause = run.stopper.reason if run.stopper else record and record.interruption
        if cause and not (instance.state in FINISHED or instance.is_detached):
            instance.close_try(reason := f"{cause}, and the task did not stop in time")
            instance.publish(FAILED, reason)
            instance.stop_calls("was stopped")
        instance.let_go()

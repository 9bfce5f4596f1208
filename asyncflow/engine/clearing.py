"""Making some of a run's instances wait again, while the others go on or keep their results."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from time import time
from typing import TYPE_CHECKING, TypeVar

from asyncflow.core.errors import AirflowTaskTerminated
from asyncflow.core.states import FAILED, FINISHED, DagRunState, TaskInstanceState
from asyncflow.engine.instance import Instance
from asyncflow.engine.mapping import Fan, Member
from asyncflow.engine.stopping import Stop

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow

T = TypeVar("T", bound=Instance)


async def clear(
    flow: Flow, cleared: Collection[Instance], marks: Mapping[Instance, TaskInstanceState]
) -> None:
    """The tallies are built anew: everyone hears again of the instances that have ended."""
    renewed = {*cleared, *marks}
    if flow.is_passive:
        await _end_orphans(renewed)
    old_ones, had_ended = flow.instances, flow.info.ended is not None
    flow.rewire()
    marked: list[tuple[Instance, TaskInstanceState]] = []
    for position, old in enumerate(old_ones):
        new = flow.instances[position]
        if isinstance(old, Fan) and isinstance(new, Fan):
            new.stored_size = len(old.items) if old.items else old.stored_size
            new.earlier_items = old.items or old.earlier_items
            for index, member in old.members.items():
                new.members[index] = kept = _succeed(member, Member(new, index), renewed, marks)
                kept.fan, kept.waiting_for, kept.seen = new, new.pairs, 0
                marked += [(kept, marks[member])] if member in marks else []
            if old.state in FINISHED and old not in renewed:
                new.state, new.event = old.state, old.event
                flow.cut_off.update([new] if old in flow.cut_off else ())
            elif old.state is not None:
                flow.bus.publish(new, None, "it was cleared")
            old.detach()
        else:
            new = flow.instances[position] = _succeed(old, new, renewed, marks)
            new.waiting_for, new.seen = new.node.waits_for, 0
        marked += [(new, marks[old])] if old in marks else []
    flow.replay(marked)
    if flow.is_passive:
        is_held = flow.bus.run_state is DagRunState.HELD
        flow.end_if_done()
        if not flow.is_ending and not is_held:
            flow.publish(DagRunState.QUEUED, "it was cleared, and waits to be resumed")
    elif had_ended:
        flow.begin()
    else:
        flow.judge_openers()


def _succeed(old: T, heir: T, renewed: Collection[Instance], marks: Collection[Instance]) -> T:
    """Whichever of the two goes on in the old one's place."""
    if old not in renewed and (old.state in FINISHED or old.has_had_a_try):
        return old
    heir.attempt, heir.try_number, heir.predecessor = old.attempt, old.try_number, old.coroutine
    heir.forgiven = old.try_number
    heir.cleared_at = old.cleared_at if old in marks else old.try_number  # A mark keeps its XComs.
    _end_open_try(old, "it was cleared")
    old.detach()
    if old.state is not None:
        heir.flow.bus.publish(heir, None, "it was cleared")
    return heir


def _end_open_try(instance: Instance, reason: str) -> None:
    if (attempt := instance.attempt) and instance.is_in_a_try:
        attempt.interrupt(AirflowTaskTerminated(reason))
        instance.flow.stragglers.append(attempt)
        attempt.state, attempt.reason, attempt.ended, attempt.wait = FAILED, reason, time(), None


async def _end_orphans(instances: Collection[Instance]) -> None:
    for instance in instances:
        if instance.attempt and instance.is_in_a_try:
            await instance.attempt.end_orphans()


async def cancel_without_dag(flow: Flow, reason: str) -> None:
    """Cancel a run whose DAG is not at hand, and whose teardowns therefore cannot run."""
    if flow.info.ended is None:
        await _end_orphans(everyone := flow.everyone())
        for instance in everyone:
            _end_open_try(instance, reason)
        flow.stop(Stop.KILL, reason, is_resumed=True)

"""What people can ask of a run. Each is data, so that it can be sent to the run's owner."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct, json

from asyncflow.core.errors import AirflowSkipException, TaskNotFound
from asyncflow.core.rules import Role
from asyncflow.core.states import FAILURES, FINISHED, SKIPPED, UPSTREAM_FAILED, TaskInstanceState
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.clearing import cancel_without_dag, clear
from asyncflow.engine.reasons import heard_by

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance


class Cancel(Struct, tag=True):
    reason: str


class Clear(Struct, tag=True):
    task_id: str | None = None
    map_index: int | None = None
    downstream: bool = False
    upstream: bool = False
    only_failed: bool = False


class Retry(Struct, tag=True):
    """Clear what failed, and what a failure or a cancellation kept from running."""


class Mark(Struct, tag=True):
    task_id: str
    state: TaskInstanceState
    map_index: int | None = None


class CancelLosers(Struct, tag=True):
    """Skip what has not ended above a task that has."""

    task_id: str


Request = Cancel | Clear | Retry | Mark | CancelLosers
encode = json.encode


def decode(data: bytes) -> Request:
    request: Request = json.decode(data, type=Request)
    return request


async def apply(flow: Flow, request: Request) -> bool:
    """Returns false if the run has passed out of this engine's hands meanwhile."""
    if isinstance(request, Cancel):
        if flow.is_passive:
            await cancel_without_dag(flow, request.reason)
        else:
            flow.cancel(request.reason)
        return True
    if isinstance(request, CancelLosers):
        cause = AirflowSkipException(f"`{request.task_id}` has ended without it")
        for loser in () if flow.is_passive else losers(flow, request.task_id):
            loser.cut_short(cause, SKIPPED)
        return True
    while (flow.stopper or flow.is_ending) and not flow.ended.is_set():
        await flow.ended.wait()
        if flow.key:
            return False
    if isinstance(request, Mark):
        marked = dict.fromkeys(
            instances_of(flow, request.task_id, request.map_index), request.state
        )
        below = affected(flow, Clear(request.task_id, request.map_index, downstream=True))
        freed = [
            each
            for each in below
            if (each.state is UPSTREAM_FAILED or each in flow.cut_off)
            and each not in marked
            and request.state not in FAILURES
        ]
        await clear(flow, freed, marked)
    elif cleared := affected(flow, request):
        await clear(flow, cleared, {})
    return True


def losers(flow: Flow, task_id: str) -> list[Instance]:
    """From the bottom up, so that no end is a verdict for another of them."""
    above = flow.info.dag.reachable([task_id], upstream=True)
    return [
        each
        for each in reversed(flow.instances)
        if each.node.task_id in above
        and each.summary() not in FINISHED
        and not each.node.task.is_teardown
    ]


def task_named(flow: Flow, task_id: str) -> Instance:
    if task_id not in flow.plan.positions:
        hint = did_you_mean(task_id, flow.plan.positions)
        raise TaskNotFound(f"The DAG `{flow.info.dag_id}` has no task `{task_id}`.{hint}")
    return flow.instance_of(task_id)


def instances_of(flow: Flow, task_id: str, map_index: int | None) -> list[Instance]:
    task = task_named(flow, task_id)
    if map_index is None:
        return list(task.each(all=True))
    count = len(task.mapped_items or ())
    if map_index not in (range(count) or [-1]):
        have = f"the map indexes 0 to {count - 1}" if count else "no map indexes"
        problem = "give one" if map_index == -1 else f"it has no instance {map_index}"
        raise TaskNotFound(f"`{task_id}` has {have}, so {problem}.")
    return [task.at(map_index)]


def affected(flow: Flow, request: Clear | Retry) -> list[Instance]:
    """The instances that the request would make wait again, in the plan's order."""
    if isinstance(request, Retry):
        has_failure = flow.bus.run_state == "failed" or any(
            each.state in FAILURES for each in flow.each()
        )
        chosen = [each for each in flow.everyone() if has_failure and _is_unjustly_ended(each)]
    else:
        chosen = [each for each in _named_by(flow, request) if each.state is not None]
        chosen = [each for each in chosen if each.state in FAILURES or not request.only_failed]
    found = dict.fromkeys([*chosen, *_brackets_around(flow, chosen)])
    return sorted(found, key=lambda each: (each.node.index, each.map_index))


def _is_unjustly_ended(instance: Instance) -> bool:
    """A task that was skipped without a try is judged anew, and a branch skips it again."""
    was_stopped = instance.attempt is not None and instance.attempt.interruption is not None
    is_own_choice = (
        instance.has_had_a_try
        and not was_stopped
        and instance.attempt
        and instance.attempt.state is SKIPPED
    )
    return instance.state in FAILURES or (instance.state is SKIPPED and not is_own_choice)


def _named_by(flow: Flow, request: Clear) -> list[Instance]:
    if request.task_id is None:
        return flow.everyone()
    chosen = instances_of(flow, request.task_id, request.map_index)
    chosen += flow.instance_of(request.task_id).dormant()
    origin = flow.instance_of(request.task_id).node
    index = -1 if request.map_index is None else request.map_index
    for upstream in [
        way for way, is_asked in ((False, request.downstream), (True, request.upstream)) if is_asked
    ]:
        related = {origin.task_id}
        for node in reversed(flow.plan.nodes) if upstream else flow.plan.nodes:
            if related.isdisjoint(node.task.get_direct_relative_ids(not upstream)):
                continue
            related.add(node.task_id)
            task = flow.instances[node.index]
            same_index = index >= 0 and node.expansion is origin.expansion
            chosen += [task.at(index)] if same_index else [*task.each(), *task.dormant()]
    return chosen


def _brackets_around(flow: Flow, chosen: list[Instance]) -> list[Instance]:
    """Work that runs again needs its setups again, if their teardowns have had their turn."""
    found: list[Instance] = []
    seen = set()
    for each in chosen if any(node.task.is_setup for node in flow.plan.nodes) else ():
        node = each.node
        key = (node, each.map_index if node.waits_for_pairs else None)
        if key in seen or node.task.is_teardown:
            continue
        seen.add(key)
        for setup in (
            up
            for up in (each, *heard_by(each, Role.UPSTREAM), *heard_by(each, Role.SETUP))
            if up.node.task.is_setup
        ):
            for name in setup.node.task.downstream_task_ids & flow.plan.positions.keys():
                teardown = flow.instance_of(name)
                if teardown.node.expansion is setup.node.expansion:
                    teardown = teardown.at(setup.map_index)
                if teardown.node.task.is_teardown and teardown.summary() is not None:
                    found += [*setup.each(), *teardown.each()]
    return found

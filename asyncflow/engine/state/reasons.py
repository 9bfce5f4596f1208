"""Verdicts in words, naming the upstreams behind them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from asyncflow.core import rules
from asyncflow.core.rules import Role, Tally, Verdict
from asyncflow.core.states import FINISHED, FOR_PEOPLE, RUNNING, UP_FOR_RESCHEDULE
from asyncflow.core.wording import listing
from asyncflow.engine.state.phases import Phase

if TYPE_CHECKING:
    from asyncflow.engine.state.instance import Instance

_WHAT_HAPPENED = {
    rules.FAILED: ("failed", "failed"),
    rules.UPSTREAM_FAILED: ("is below a failure", "are below a failure"),
    rules.SKIPPED: ("was skipped", "were skipped"),
    rules.SUCCESS: ("succeeded", "succeeded"),
    rules.UNFINISHED: ("has not ended", "have not ended"),
}


def awaits_people(instance: Instance) -> bool:
    event = instance.event
    return bool(
        instance.state is UP_FOR_RESCHEDULE and event and event.reason.startswith(FOR_PEOPLE)
    )


def tasks_heard_by(instance: Instance, role: Role) -> Iterator[Instance]:
    """The tasks that it listens to in this role, each as a whole."""
    node = instance.node
    indexes = (link.node for link in node.sources if link.role is role) if role else node.upstream
    return map(instance.graph.tasks.__getitem__, indexes)


def heard_by(instance: Instance, role: Role) -> Iterator[Instance]:
    """The same, but within a mapped group at its own index. It may block on a store."""
    for other in tasks_heard_by(instance, role):
        yield other.at(instance.map_index) if instance.node.is_paired_with(other.node) else other


def _heard_from(instance: Instance, role: Role, bit: Tally) -> Iterator[str]:
    """The ids of those that are in that state. It reads no archived instance."""
    other: Any
    for other in tasks_heard_by(instance, role):
        is_paired = instance.map_index >= 0 and instance.node.is_paired_with(other.node)
        state = other.state_at(instance.map_index) if is_paired else None
        if bit & (rules.BIT.get(state, rules.UNFINISHED) if is_paired else other.bits()):
            yield other.node.task_id


def explain(instance: Instance, verdict: Verdict) -> str:
    """Such as "all_success needs every upstream to succeed, but `build` failed"."""
    blamed = verdict.blamed & verdict.role.part_of(instance.tally())
    # A fan's members would each search the same upstreams, so the graph remembers the last answer.
    key = (instance.node, verdict, blamed)
    if (
        instance.node.waits_for_pairs
        or blamed & rules.UNFINISHED
        or instance.graph.explained[0] != key
    ):
        clauses = []
        for bit, verbs in _WHAT_HAPPENED.items():
            if bit & blamed:
                culprits = _heard_from(instance, verdict.role, bit)
                if names := list(islice(culprits, 4)):
                    clauses.append(f"{listing(names)} {verbs[len(names) > 1]}")
        text = f"{verdict.reason}, but {', and '.join(clauses)}" if clauses else verdict.reason
        instance.graph.explained = key, text
    return instance.graph.explained[1]


def why(instance: Instance) -> str:
    """The reason for its present state."""
    if instance.mapped_items and instance.map_index < 0:
        return _why_all(instance)
    ledger = instance.graph.ledgers.get((instance.node.task_id, instance.map_index))
    if instance.state is RUNNING and ledger and (call := next(iter(ledger.unfinished), None)):
        return f"it waits for its call `{call.name}`"
    if instance.event and instance.state:
        return instance.event.reason
    if instance.graph.run().phase is Phase.QUEUED:
        return "its run is queued"
    if instance.graph.bus.run_state == "held":
        return f"its run is held: {instance.graph.bus.run_reason}"
    rule, tally = instance.node.rule, instance.tally()
    verdict = rules.decide(rule, tally)
    if instance.caller and instance.verdict is None:
        return "it waits for its caller to make it again"
    if (source := instance.node.source) and instance.map_index < 0 and verdict:
        return f"it waits for the first items of `{source.task_id}`"
    if verdict and verdict.state is RUNNING:
        return "it is ready, and starts once its run is being run and its limits have room"
    return explain(instance, verdict or rules.why_waiting(rule, tally))


def _why_all(fan: Any) -> str:
    state, lead = fan.summary(), fan.tolerance and fan.tolerance.complaint
    alike = [each for each in fan.everyone(all=False) if each.state is state]
    if not alike and (shortfall := getattr(fan, "shortfall", "")):
        return str(shortfall)
    if not alike and fan.is_archived(0):
        return (
            "its instances have ended" if state in FINISHED else "some of its instances have ended"
        )
    first = min(alike, key=attrgetter("map_index")) if alike else fan.at(0)
    return f"{f'{lead}; ' if lead else ''}index {first.map_index}: {why(first)}"

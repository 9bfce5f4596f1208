"""Verdicts in words, naming the upstreams behind them."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

from asyncflow.core import rules
from asyncflow.core.rules import BIT, Verdict
from asyncflow.core.wording import listing

if TYPE_CHECKING:
    from asyncflow.engine.instance import Instance

_WHAT_HAPPENED = {
    rules.FAILED: ("failed", "failed"),
    rules.UPSTREAM_FAILED: ("is below a failure", "are below a failure"),
    rules.SKIPPED: ("was skipped", "were skipped"),
    rules.SUCCESS: ("succeeded", "succeeded"),
    rules.UNFINISHED: ("has not ended", "have not ended"),
}


def explain(instance: Instance, verdict: Verdict) -> str:
    """Such as "all_success needs every upstream to succeed, but `build` failed"."""
    instances = instance.flow.bus.instances
    clauses = []
    for bit, verbs in _WHAT_HAPPENED.items():
        if bit & verdict.blamed & instance.tally:
            above = (instances[index] for index in instance.node.upstream)
            blamed = (up.node.task_id for up in above if _bit_of(up) == bit)
            names = list(islice(blamed, 4))
            clauses.append(f"{listing(names)} {verbs[len(names) > 1]}")
    return f"{verdict.reason}, but {', and '.join(clauses)}" if clauses else verdict.reason


def why(instance: Instance) -> str:
    """The reason for its present state."""
    if instance.event:
        return instance.event.reason
    if instance.verdict:
        return instance.verdict.reason
    return explain(instance, rules.why_waiting(instance.node.rule, instance.tally))


def _bit_of(instance: Instance) -> rules.Tally:
    return BIT.get(instance.state, rules.UNFINISHED) if instance.state else rules.UNFINISHED

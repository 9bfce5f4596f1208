"""Trigger rules: pure functions from a tally of upstream states to a verdict and its reason.

No rule asks how many upstreams are in a state, only whether any is. So a tally is a set of
bits, an event sets one of them, and two tallies add up with `|`.
"""

from enum import StrEnum
from functools import cache
from typing import NamedTuple, Self

from asyncflow.core import states
from asyncflow.core.states import TaskInstanceState


class TriggerRule(StrEnum):
    ALL_SUCCESS = "all_success"
    ALL_FAILED = "all_failed"
    ALL_DONE = "all_done"
    ALL_DONE_MIN_ONE_SUCCESS = "all_done_min_one_success"
    ALL_DONE_SETUP_SUCCESS = "all_done_setup_success"
    ALL_SKIPPED = "all_skipped"
    ONE_SUCCESS = "one_success"
    ONE_FAILED = "one_failed"
    ONE_DONE = "one_done"
    NONE_FAILED = "none_failed"
    NONE_FAILED_MIN_ONE_SUCCESS = "none_failed_min_one_success"
    NONE_SKIPPED = "none_skipped"
    ALWAYS = "always"

    DUMMY = ALWAYS
    NONE_FAILED_OR_SKIPPED = NONE_FAILED_MIN_ONE_SUCCESS

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return {name.lower(): rule for name, rule in cls.__members__.items()}.get(str(value))


Tally = int
UNFINISHED, SUCCESS, FAILED, UPSTREAM_FAILED, SKIPPED = (1 << bit for bit in range(5))
FAILURE = FAILED | UPSTREAM_FAILED
ENDED = SUCCESS | FAILURE | SKIPPED

BIT: dict[TaskInstanceState, Tally] = {
    states.SUCCESS: SUCCESS,
    states.FAILED: FAILED,
    states.UPSTREAM_FAILED: UPSTREAM_FAILED,
    states.SKIPPED: SKIPPED,
}


class Verdict(NamedTuple):
    state: TaskInstanceState
    """`running` if the task is to run, or else the state that it ends in without running."""
    reason: str
    blamed: Tally = 0
    """The states of the upstreams that a fuller reason would name."""


class _Clause(NamedTuple):
    """If any upstream is in one of the states `seen`, the task goes to `state`."""

    seen: Tally
    state: TaskInstanceState


class _Rule(NamedTuple):
    needs: str
    at_once: tuple[_Clause, ...] = ()
    at_the_end: tuple[_Clause, ...] = ()


def _run(seen: Tally) -> _Clause:
    return _Clause(seen, states.RUNNING)


def _skip(seen: Tally) -> _Clause:
    return _Clause(seen, states.SKIPPED)


_FAIL = _Clause(FAILURE, states.UPSTREAM_FAILED)

# The first clause that applies decides. If none does once every upstream has ended, the task runs.
_RULES = {
    # A skip waits for the other upstreams, so that timing can never hide a failure.
    TriggerRule.ALL_SUCCESS: _Rule("every upstream to succeed", (_FAIL,), (_skip(SKIPPED),)),
    TriggerRule.ALL_FAILED: _Rule("every upstream to fail", (_skip(SUCCESS | SKIPPED),)),
    TriggerRule.ALL_DONE: _Rule("every upstream to end"),
    TriggerRule.ALL_DONE_MIN_ONE_SUCCESS: _Rule(
        "every upstream to end unskipped and one to succeed",
        (_skip(SKIPPED),),
        (_run(SUCCESS), _FAIL),
    ),
    TriggerRule.ALL_DONE_SETUP_SUCCESS: _Rule("every upstream to end"),
    TriggerRule.ALL_SKIPPED: _Rule("every upstream to be skipped", (_skip(SUCCESS | FAILURE),)),
    TriggerRule.ONE_SUCCESS: _Rule(
        "one upstream to succeed", (_run(SUCCESS),), (_FAIL, _skip(SKIPPED))
    ),
    TriggerRule.ONE_FAILED: _Rule("one upstream to fail", (_run(FAILURE),), (_skip(ENDED),)),
    TriggerRule.ONE_DONE: _Rule(
        "one upstream to succeed or fail by itself", (_run(SUCCESS | FAILED),), (_skip(ENDED),)
    ),
    TriggerRule.NONE_FAILED: _Rule("no upstream to fail", (_FAIL,)),
    TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS: _Rule(
        "no upstream to fail and one to succeed", (_FAIL,), (_run(SUCCESS), _skip(SKIPPED))
    ),
    TriggerRule.NONE_SKIPPED: _Rule("no upstream to be skipped", (_skip(SKIPPED),)),
    TriggerRule.ALWAYS: _Rule("nothing", (_run(UNFINISHED | ENDED),)),
}


@cache
def decide(rule: TriggerRule, tally: Tally) -> Verdict | None:
    """What becomes of a task whose upstreams are in these states, or `None` if it must wait."""
    if not tally:
        return Verdict(states.RUNNING, "it has no upstream")
    needs, at_once, at_the_end = _RULES[rule]
    for clause in at_once if tally & UNFINISHED else (*at_once, *at_the_end, _run(ENDED)):
        if tally & clause.seen:
            if clause.state is states.RUNNING:
                return Verdict(states.RUNNING, f"{rule} is met")
            return Verdict(clause.state, f"{rule} needs {needs}", clause.seen)
    return None


def why_waiting(rule: TriggerRule, tally: Tally) -> Verdict:
    """The reason behind a `None` from `decide`."""
    if rule is TriggerRule.ALL_SUCCESS and tally & SKIPPED:
        reason = (
            "an upstream was skipped, yet a failure beats a skip, so all_success needs all to end"
        )
    else:
        reason = f"{rule} needs {_RULES[rule].needs}"
    return Verdict(states.QUEUED, reason, UNFINISHED)

"""Trigger rules: pure functions from a tally of upstream states to a verdict and its reason.

No rule asks how many upstreams are in a state, only whether any is. So a tally is a set of
bits, an event sets one of them, and two tallies add up with `|`.
"""

from enum import IntEnum, StrEnum
from functools import cache
from typing import Self

from msgspec import Struct

from asyncflow.core import states
from asyncflow.core.states import TaskInstanceState


class TriggerRule(StrEnum):
    """Which states of its upstreams let a task run."""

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

BIT: dict[TaskInstanceState | None, Tally] = {
    states.SUCCESS: SUCCESS,
    states.FAILED: FAILED,
    states.UPSTREAM_FAILED: UPSTREAM_FAILED,
    states.SKIPPED: SKIPPED,
}


class Role(IntEnum):
    """Why one task listens to another. A tally has a set of bits for each role."""

    UPSTREAM = 0
    SETUP = 1
    """For a teardown, one of its own setups. For other tasks, a setup whose scope they are in."""
    AWAITED = 2
    """It must end first, in any state: a task in a teardown's scope, or the source of a mapping."""

    def shifted(self, bits: Tally) -> Tally:
        return bits << 5 * self

    def part_of(self, tally: Tally) -> Tally:
        return tally >> 5 * self & (UNFINISHED | ENDED)

    @property
    def one(self) -> int:
        """How many tasks are yet to end is one number, in which each role has its own 32 bits."""
        return 1 << 32 * self


_ONLY_UPSTREAMS = Role.SETUP.one


def tally_of(seen: Tally, waiting_for: int) -> Tally:
    if waiting_for < _ONLY_UPSTREAMS:
        return seen | UNFINISHED if waiting_for else seen
    waiting = (role for role in Role if waiting_for // role.one % _ONLY_UPSTREAMS)
    return seen | sum(role.shifted(UNFINISHED) for role in waiting)


class Verdict(Struct, frozen=True):
    state: TaskInstanceState
    """`running` if the task is to run, or else the state that it ends in without running."""
    reason: str
    blamed: Tally = 0
    """The states of the upstreams that a fuller reason would name."""
    role: Role = Role.UPSTREAM


class _Clause(Struct, frozen=True):
    """If any upstream is in one of the states `seen`, the task goes to `state`."""

    seen: Tally
    state: TaskInstanceState


class _Rule(Struct, frozen=True):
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
_TEARDOWN = _Rule("one setup to succeed", (), (_run(SUCCESS), _FAIL, _skip(SKIPPED)))
_IN_SCOPE = _Rule("its setups to succeed", (_FAIL, _skip(SKIPPED)))


@cache
def decide(rule: TriggerRule, tally: Tally) -> Verdict | None:
    """What becomes of a task whose upstreams are in these states, or `None` if it must wait."""
    upstreams, setups, awaited = (role.part_of(tally) for role in Role)
    verdict = _apply(rule, _RULES[rule], upstreams, Role.UPSTREAM)
    is_teardown = rule is TriggerRule.ALL_DONE_SETUP_SUCCESS
    if setups and (verdict or not is_teardown):
        by_setups = _apply("it", _TEARDOWN if is_teardown else _IN_SCOPE, setups, Role.SETUP)
        if by_setups and by_setups.state is not states.RUNNING:
            return by_setups
    if verdict and verdict.state is states.RUNNING and (setups | awaited) & UNFINISHED:
        return None
    return verdict


def _apply(name: str, rule: _Rule, tally: Tally, role: Role) -> Verdict | None:
    if not tally:
        return Verdict(states.RUNNING, "it has no upstream")
    for clause in (
        rule.at_once if tally & UNFINISHED else (*rule.at_once, *rule.at_the_end, _run(ENDED))
    ):
        if tally & clause.seen:
            if clause.state is states.RUNNING:
                return Verdict(states.RUNNING, f"{name} is met")
            return Verdict(clause.state, f"{name} needs {rule.needs}", clause.seen, role)
    return None


def why_waiting(rule: TriggerRule, tally: Tally) -> Verdict:
    """The reason behind a `None` from `decide`."""
    if decide(rule, Role.UPSTREAM.part_of(tally)):
        role = Role.SETUP if Role.SETUP.part_of(tally) & UNFINISHED else Role.AWAITED
        return Verdict(states.QUEUED, f"{rule} is met", UNFINISHED, role)
    reason = f"{rule} needs {_RULES[rule].needs}"
    if rule is TriggerRule.ALL_SUCCESS and tally & SKIPPED:
        reason = "one was skipped, yet a failure beats a skip, so all_success needs all to end"
    return Verdict(states.QUEUED, reason, UNFINISHED)

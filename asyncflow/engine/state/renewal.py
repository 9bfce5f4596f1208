"""Giving a value the classes of another load of a DAG's file, whose code compares with those.

Each load makes the file's classes anew, and tries of several loads may be under way at once. So a
value stays as it was made, and is converted for the try that reads it.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from asyncflow.core.blocking import may_block
from asyncflow.core.values import ATOMS

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG

T = TypeVar("T")


def renewed(value: T, dag: DAG, *, is_strict: bool = False) -> T:
    """The value itself if it has nothing of another load.

    One that does not fit its new class keeps its fields, or if `is_strict` is an `Undecodable`.
    """
    if dag.module and type(value) not in ATOMS:
        from asyncflow.engine.state.repickling import repickled

        may_block()
        with suppress(Exception):
            value = repickled(value, dag, is_strict)
    return value


def renew_error(error: BaseException, dag: DAG) -> None:
    """With its attributes and the errors behind it. In place, so that it keeps its traceback."""
    from asyncflow.graph.loads import class_among, modules_of

    modules, pending, seen = modules_of(dag), [error], set()
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen.add(id(each))
        with suppress(TypeError):  # A built-in class is the same in every load.
            object.__setattr__(each, "__class__", class_among(modules, type(each)))
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        parts = each.__cause__, each.__context__, *members, *each.args, *vars(each).values()
        pending += (part for part in parts if isinstance(part, BaseException))
        if not members:
            object.__setattr__(each, "args", tuple(_renewed_part(arg, dag) for arg in each.args))
        vars(each).update({name: _renewed_part(part, dag) for name, part in vars(each).items()})


def _renewed_part(part: T, dag: DAG) -> T:
    return part if isinstance(part, BaseException) else renewed(part, dag)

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


def renew_class(error: BaseException, dag: DAG) -> None:
    """In place, so that it keeps its cause and its traceback."""
    from asyncflow.graph.loads import class_among, modules_of

    with suppress(TypeError):
        error.__class__ = class_among(modules_of(dag), type(error))

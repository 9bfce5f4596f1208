"""How one instance of a mapped task ended."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from asyncflow.core.states import TaskInstanceState

T = TypeVar("T")


@dataclass(frozen=True)
class Outcome(Generic[T]):
    index: int
    input: Any
    """Its mapped argument, or a dict of them if there are several."""
    state: TaskInstanceState | None
    value: T | None
    """What it returned, if it succeeded."""
    error: str | None
    """Why it failed, if it did. It is text, so that it is the same after a restart."""

"""A time by which a DAG's run should have succeeded, and what to do if it has not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG

Durations = Callable[[int], Sequence[float]]
"""Given n, the durations in seconds of the DAG's latest n successful runs."""


class DeadlineAlert:
    """Its times are seconds since the Unix epoch."""

    def due(self, created: float, logical_time: float | None, durations: Durations) -> float | None:
        """`None` if that run has no such deadline. It may block."""
        raise NotImplementedError

    async def fire(self, dag: DAG, context: dict[str, Any]) -> None:
        raise NotImplementedError

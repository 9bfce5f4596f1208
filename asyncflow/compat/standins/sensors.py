"""What Airflow has removed from its sensors' modules."""

from typing import Any, TypeVar

from asyncflow.operators.temporal import TimeDeltaSensor

T = TypeVar("T")


def poke_mode_only(cls: T) -> T:
    """Asks for what the mode "poke" gives in any case."""
    return cls


class TimeDeltaSensorAsync(TimeDeltaSensor):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"deferrable": True})

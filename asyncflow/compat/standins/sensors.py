"""What Airflow has removed from its sensors' modules."""

from typing import Any, TypeVar

from asyncflow.operators.temporal import TimeDeltaSensor

T = TypeVar("T")


def poke_mode_only(cls: T) -> T:
    """Does nothing, as a sensor in the mode "poke" keeps its state between pokes anyway."""
    return cls


class TimeDeltaSensorAsync(TimeDeltaSensor):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"deferrable": True})

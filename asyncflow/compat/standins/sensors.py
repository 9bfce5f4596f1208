"""What Airflow has removed from its sensors' modules."""

from typing import Any, TypeVar

from asyncflow.operators.temporal import DateTimeSensor, TimeDeltaSensor, TimeSensor

T = TypeVar("T")


def poke_mode_only(cls: T) -> T:
    """Does nothing, as a sensor in the mode "poke" keeps its state between pokes anyway."""
    return cls


class DateTimeSensorAsync(DateTimeSensor):
    pass


class TimeSensorAsync(TimeSensor):
    pass


class TimeDeltaSensorAsync(TimeDeltaSensor):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"deferrable": True})

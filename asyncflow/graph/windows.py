"""Which smaller partitions a larger one consists of, and how many of them a run waits for."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Any, ClassVar

from asyncflow.core.errors import ArgumentError


class Window:
    """Subclass it and write `to_upstream`."""

    class Direction(StrEnum):
        FORWARD = "forward"
        BACKWARD = "backward"

    expected_decoded_type: ClassVar[type] = str

    def __init__(self, *, direction: str = Direction.FORWARD) -> None:
        self.direction = Window.Direction(direction)

    def to_upstream(self, decoded: Any, /) -> Iterable[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define `to_upstream`.")


class _Period(Window):
    """A period that begins at the given moment or, if backward, ends at it."""

    expected_decoded_type = datetime
    length: ClassVar[dict[str, Any]]
    step: ClassVar[dict[str, Any]]

    def to_upstream(self, start: datetime, /) -> list[datetime]:
        from dateutil.relativedelta import relativedelta

        if "months" in self.length and start.day != 1:
            raise ArgumentError(f"A {type(self).__name__} is from a month's first, not {start}.")
        sign = 1 if self.direction is Window.Direction.FORWARD else -1
        length, step = relativedelta(**self.length) * sign, relativedelta(**self.step) * sign
        moment, end, moments = start, start + length, []
        while moment != end:
            moments.append(moment)
            moment += step
        return sorted(moments)


class HourWindow(_Period):
    length, step = {"hours": 1}, {"minutes": 1}


class DayWindow(_Period):
    length, step = {"days": 1}, {"hours": 1}


class WeekWindow(_Period):
    length, step = {"days": 7}, {"days": 1}


class MonthWindow(_Period):
    length, step = {"months": 1}, {"days": 1}


class QuarterWindow(_Period):
    length, step = {"months": 3}, {"months": 1}


class YearWindow(_Period):
    length, step = {"months": 12}, {"months": 1}


class SegmentWindow(Window):
    """The same keys for every partition, such as regions."""

    def __init__(self, segments: Iterable[str]) -> None:
        super().__init__()
        self.segments = list(dict.fromkeys(segments))
        if not self.segments or not all(each and isinstance(each, str) for each in self.segments):
            raise ArgumentError("A SegmentWindow needs one or more keys, as text.")

    def to_upstream(self, decoded: Any, /) -> list[str]:
        return self.segments


class WaitForAll:
    def is_satisfied(self, matched: int, expected: int) -> bool:
        return matched == expected


class MinimumCount:
    """At least `n` of a window's keys. If it is negative, all but that many."""

    def __init__(self, n: int) -> None:
        if not n:
            raise ArgumentError("A MinimumCount of 0 would wait for nothing.")
        self.n = n

    def is_satisfied(self, matched: int, expected: int) -> bool:
        return matched >= (self.n if self.n > 0 else expected + self.n)

"""Airflow's type aliases, which projects import for their own annotations."""

from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import Any

from dateutil.relativedelta import relativedelta

from asyncflow.graph.edges import Linkable
from asyncflow.graph.timetables import Timetable
from asyncflow.runtime.context import Context

ContextCallback = Callable[[Context], None]
ResultCallback = Callable[[Context, Any], None]
SLAMissCallback = Callable[..., None]
Chainable = Linkable | Sequence[Linkable]
Delta = timedelta | relativedelta
ScheduleInterval = str | Delta | None
ScheduleArg = ScheduleInterval | Timetable | Collection[Any]

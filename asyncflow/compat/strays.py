"""Stand-ins that stay outside `standins`, as a store finds their values by this module's name."""

from enum import Enum
from typing import NamedTuple

DagRunTriggeredByType = Enum(  # type: ignore[misc]
    "DagRunTriggeredByType",
    {
        name.upper(): name
        for name in ("cli", "operator", "rest_api", "ui", "test", "timetable", "asset", "backfill")
    },
)


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str

"""One thing that a check has found."""

from typing import Literal, NamedTuple

from asyncflow.core.errors import Location

Kind = Literal["error", "provider", "unsupported", "differs"]


class Finding(NamedTuple):
    """With `differs` the DAG runs, though not quite as in Airflow. The other kinds are problems."""

    kind: Kind
    location: Location
    message: str
    provider: str | None = None
    """The one to install."""

"""Where a name that we lack is looked for next, such as in Airflow's plugins and providers."""

from collections.abc import Callable
from typing import Any, Literal

EXTENSIONS: dict[Literal["macros", "decorators", "hooks"], list[Callable[..., Any]]] = {
    "macros": [],
    "decorators": [],
    "hooks": [],
}

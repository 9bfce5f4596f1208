"""Where else a name is looked for, such as in Airflow's plugins, providers and secrets backends."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

Secret = Literal["variables", "connections", "options"]
EXTENSIONS: defaultdict[Literal["macros", "decorators", "hooks"] | Secret, list[Callable[..., Any]]]
EXTENSIONS = defaultdict(list)


def first_answer(kind: Secret, name: str) -> str | None:
    return next((text for find in EXTENSIONS[kind] if (text := find(name)) is not None), None)

"""The ids of a DAG's tasks and groups, which share one namespace."""

import re
from typing import Any

from asyncflow.core.errors import ArgumentError, DuplicateTaskIdFound, Location
from asyncflow.graph.source import caller

UNBOUND = "*"
"""The DAG's version and the graph's hash of a run that was enqueued by id, until it is taken."""
_VALID = re.compile(r"[\w.-]{1,250}")


def check_id(kind: str, value: object) -> str:
    if not isinstance(value, str) or not _VALID.fullmatch(value):
        raise ArgumentError(
            f"The {kind} {value!r} is not valid: use 1 to 250 letters, digits, dots, dashes "
            "and underscores, as text."
        )
    return value


def _split_suffix(name: str) -> tuple[str, int]:
    stem, separator, number = name.rpartition("__")
    return (stem, int(number)) if separator and number.isdecimal() else (name, 0)


class Namespace:
    def __init__(self) -> None:
        self.locations: dict[str, Location] = {}
        self._highest_suffix: dict[str, int] = {}

    def claim(self, name: str) -> None:
        if first := self.locations.get(name):
            raise DuplicateTaskIdFound(f"The id `{name}` is used twice. It was first at {first}.")
        self.locations[name] = caller()
        stem, number = _split_suffix(name)
        if number:
            self._highest_suffix[stem] = max(number, self._highest_suffix.get(stem, 0))

    def unused(self, prefix: str, label: str) -> str:
        """`label` itself if `prefix + label` is free, or else with the next suffix: `label__1`."""
        if prefix + label not in self.locations:
            return label
        stem, _ = _split_suffix(label)
        return f"{stem}__{self._highest_suffix.get(prefix + stem, 0) + 1}"


def former_ids(task: Any) -> list[str]:
    """What its `renamed_from` may stand for, the likeliest first.

    The name may lack its group's prefix, and the number that a function's second task gets.
    """
    name, task_id = task._bounds.renamed_from, task.task_id
    prefix, number = task_id[: task_id.rfind(".") + 1], "".join(re.findall(r"__\d+$", task_id))
    return [f"{prefix}{name}{number}", f"{name}{number}", name] if name else []


def checked_partition_key(key: object) -> str:
    if not (isinstance(key, str) and key.strip() and len(key) <= 250):
        raise ArgumentError(f"A partition's key is text of 1 to 250 characters, not {key!r}.")
    return key

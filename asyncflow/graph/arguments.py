"""Checking and converting the arguments of DAGs and tasks, with messages that name the fault."""

import warnings
from collections.abc import Callable, Container, Iterable, Mapping
from datetime import timedelta
from typing import Any

from asyncflow.core.errors import ArgumentError, DagWarning
from asyncflow.core.rules import TriggerRule
from asyncflow.core.wording import as_text, closest, did_you_mean
from asyncflow.graph.source import caller

Converter = Callable[[Any], Any]


def convert(name: str, value: Any, converter: Converter) -> Any:
    try:
        return converter(value)
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ArgumentError(f"`{name}={as_text(value, repr)}` is not valid: {error}") from None


def unknown_argument(owner: str, name: str, known: Iterable[str]) -> ArgumentError:
    return ArgumentError(f"{owner} has no argument `{name}`.{did_you_mean(name, known)}")


def warn_of_near_misses(default_args: Mapping[str, Any], known: Iterable[str]) -> None:
    """Any key is allowed, as some operator may take it. One that looks like a typo is reported."""
    names = set(known)
    for key in default_args:
        if key not in names and (match := closest(key, names, cutoff=0.82)):
            warn(f"`{key}` in default_args is no task argument. Did you mean `{match}`?")


def warn(message: str) -> None:
    """Warn, pointing at the line of the user's file that is being run."""
    file, line = caller()
    warnings.warn_explicit(message, DagWarning, file, line or 0)


def optional(converter: Converter) -> Converter:
    return lambda value: None if value is None else converter(value)


def duration(value: timedelta | float) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if isinstance(value, int | float):
        if abs(value) > timedelta.max.total_seconds():
            raise ValueError("that is too long a time.")
        return timedelta(seconds=value)
    raise TypeError("give a timedelta or a number of seconds.")


def seconds(value: timedelta | float) -> float:
    if (number := duration(value).total_seconds()) < 0:
        raise ValueError("it cannot be negative.")
    return number


def positive_seconds(value: timedelta | float) -> float:
    if not (number := seconds(value)):
        raise ValueError("it must be above zero.")
    return number


def at_least(lowest: int) -> Converter:
    def whole_number(value: int | str) -> int:
        if not str(value).removeprefix("-").isdecimal() or int(value) < lowest:
            raise ValueError(f"give a whole number, {lowest} or more.")
        return int(value)

    return whole_number


def pool_sizes(sizes: Mapping[str, int]) -> dict[str, int]:
    """As in Airflow, a size of -1 means no limit."""
    return {name: at_least(-1)(size) for name, size in sizes.items()}


def as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | set) else [value]


def exit_codes(given: int | Container[int] | None) -> Container[int]:
    return given if isinstance(given, Container) else as_list(given)


def callbacks(value: Any) -> Any:
    if not all(callable(callback) for callback in as_list(value) if callback is not None):
        raise TypeError("give a function, or a list of functions. Do not call it.")
    return value


def trigger_rule(value: str) -> TriggerRule:
    try:
        return TriggerRule(value)
    except ValueError:
        hint = did_you_mean(str(value).lower(), TriggerRule)
        rules = f" The rules are {', '.join(TriggerRule)}."
        raise ValueError(f"there is no such trigger rule.{hint or rules}") from None

"""Deciding by the error whether, and when, a task is retried."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from enum import Enum
from typing import Any, NamedTuple

from asyncflow.core.errors import ArgumentError
from asyncflow.graph.arguments import as_list, warn


class RetryAction(Enum):
    """What a `RetryPolicy` can decide."""

    RETRY = "retry"
    """Retry, if the task has `retries` left."""
    FAIL = "fail"
    DEFAULT = "default"


class RetryDecision(NamedTuple):
    action: RetryAction = RetryAction.DEFAULT
    retry_delay: timedelta | None = None
    reason: str | None = None

    @classmethod
    def fail(cls, reason: str | None = None) -> "RetryDecision":
        """Fail now, whatever retries are left."""
        return cls(RetryAction.FAIL, None, reason)

    @classmethod
    def retry(cls, delay: timedelta | None = None, reason: str | None = None) -> "RetryDecision":
        """Retry if any retries are left, after `delay` if that is given."""
        return cls(RetryAction.RETRY, delay, reason)

    @classmethod
    def default(cls) -> "RetryDecision":
        """Go by the task's own `retries` and `retry_delay`."""
        return cls()


class RetryPolicy:
    """Decides from its error whether a try is retried. Subclass it and write `evaluate`."""

    def evaluate(
        self,
        exception: BaseException,
        try_number: int,
        max_tries: int,
        context: Mapping[str, Any] | None = None,
    ) -> RetryDecision:
        raise NotImplementedError


class RetryRule:
    """`exception` is a class, a dotted path to one, or a list of those."""

    def __init__(
        self,
        exception: Any,
        action: RetryAction = RetryAction.RETRY,
        retry_delay: timedelta | None = None,
        reason: str | None = None,
        match_subclasses: bool = True,
    ) -> None:
        self.exceptions = tuple(filter(None, map(_exception_class, as_list(exception))))
        self.decision = RetryDecision(action, retry_delay, reason)
        self.match_subclasses = match_subclasses

    def matches(self, error: BaseException) -> bool:
        return (
            isinstance(error, self.exceptions)
            if self.match_subclasses
            else type(error) in self.exceptions
        )


def _exception_class(given: Any) -> type[BaseException] | None:
    from pkgutil import resolve_name

    try:
        found = resolve_name(given) if isinstance(given, str) else given
    except (ImportError, AttributeError, ValueError):
        if "." in given:  # Its package may be installed only in production.
            warn(f"{given!r} cannot be imported, so this RetryRule will never match it.")
            return None
        found = None
    if not isinstance(found, type) or not issubclass(found, BaseException):
        raise ArgumentError(
            f"{given!r} is no exception class, or dotted path such as 'builtins.OSError'."
        )
    return found


class ExceptionRetryPolicy(RetryPolicy):
    """The first rule that matches decides."""

    def __init__(
        self, rules: Iterable[RetryRule], default: RetryAction = RetryAction.DEFAULT
    ) -> None:
        self.rules = list(rules)
        self.default = default

    def evaluate(
        self,
        exception: BaseException,
        try_number: int,
        max_tries: int,
        context: Mapping[str, Any] | None = None,
    ) -> RetryDecision:
        matching = (rule.decision for rule in self.rules if rule.matches(exception))
        return next(matching, RetryDecision(self.default))

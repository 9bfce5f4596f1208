"""Filling a function's parameters from its arguments, the context and the engine's resources."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

from asyncflow.core import signatures
from asyncflow.core.caches import cached_by_code
from asyncflow.core.errors import ArgumentError, AsyncflowError
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import is_async


class _Resource:
    def __init__(self, name: str | None) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"Resource({self.name or ''})"


def Resource(name: str | None = None) -> Any:
    """As a parameter's default, asks for the resource of that parameter's name.

    On `ti` and `input` it only tells a type checker that the engine passes them.
    """
    return _Resource(name)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self.original = signatures.signature(function)
        except ValueError:  # Some built-in functions have none.
            self.original = inspect.Signature()
        self.is_async = is_async(function)
        self.is_async_generator = inspect.isasyncgenfunction(function)
        self.is_generator = self.is_async_generator or inspect.isgeneratorfunction(function)
        parameters = self.original.parameters.values()
        self.takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        self.named = [p.name for p in named]
        asked = {
            p.name: p.default.name or p.name for p in named if isinstance(p.default, _Resource)
        }
        self.from_context = {name for name in ("ti", "input") if asked.get(name) == name}
        self.resources = {name: key for name, key in asked.items() if name not in self.from_context}

    def unfilled_resources(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
        given = {*self.positional[: len(args)], *kwargs}
        return {name: key for name, key in self.resources.items() if name not in given}

    def is_filled_by(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether these are exactly its arguments, so that it needs nothing from the context."""
        if self.takes_any_keyword or not (
            isinstance(args, (tuple, list)) and isinstance(kwargs, dict)
        ):
            return False
        if not kwargs:
            return self.positional[: len(args)] == self.named
        given = [*self.positional[: len(args)], *kwargs]
        return len(given) == len(self.named) and set(given) == set(self.named)

    def keywords(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        context: Mapping[str, Any],
        reserved: bool,
    ) -> dict[str, Any]:
        """What to pass beside `args`: all that the function names, with `kwargs` winning."""
        taken = self.positional[: len(args)]
        for name in taken:
            if name in kwargs or (reserved and name in context):
                raise ArgumentError(
                    f"The parameter `{name}` got a positional argument, but its name is that of a "
                    "context key or a keyword argument. Rename it."
                )
        keywords = {}
        for name in (*context, *kwargs) if self.takes_any_keyword else self.named:
            if name in kwargs:
                keywords[name] = kwargs[name]
            elif name not in taken and name in context:
                keywords[name] = context[name]
        if self.resources:
            for name, key in self.unfilled_resources(args, kwargs).items():
                if (backend := current_try.get()) is None:
                    raise AsyncflowError(f"The resource `{key}` exists only in an engine.")
                keywords[name] = backend.resource(key)
        return keywords


_cached_signature = cached_by_code(Signature)


def signature_of(function: Callable[..., Any]) -> Signature:
    return (
        _cached_signature(function) if isinstance(function, FunctionType) else Signature(function)
    )

"""Showing a try's arguments from its run's own values, where only their sources were kept."""

from operator import attrgetter
from typing import Any

from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.backend import Source
from asyncflow.runtime.rendering import shown_values


class _Text:
    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def shown_arguments(sources: list[Source], graph: InstanceGraph) -> dict[str, str]:
    values = [(keyword, _value(kind, name, graph)) for keyword, kind, name in sources]
    args = tuple(value for keyword, value in values if not keyword)
    kwargs = {keyword: value for keyword, value in values if keyword}
    return shown_values({"op_args": args, "op_kwargs": kwargs}, graph.info.secrets)


def _value(kind: str, name: str, graph: InstanceGraph) -> Any:
    if kind == "text":
        return _Text(name)
    if kind == "input":
        try:
            return attrgetter(name)(graph.info.input) if name else graph.info.input
        except Exception:  # Its class has changed or is not imported, or a property has raised.
            return _Text(f"<input.{name}>")
    first = graph[name].last_try if name in graph else None
    while first and first.previous:
        first = first.previous
    if first is None:
        return _Text(f"<the result of {name}>")
    return _Text(first.returned) if first.returned else first.xcoms.get(RETURN_KEY)

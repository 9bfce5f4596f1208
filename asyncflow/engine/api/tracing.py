"""Turning on OpenTelemetry, which is an extra."""

from collections.abc import Callable
from typing import Any

from asyncflow.core.errors import needing_extra
from asyncflow.engine.api.engine import Engine


def trace_runs(engine: Engine, tracer_provider: Any = None) -> Callable[[], None]:
    """Make a span for each run, under that of whoever starts it, and one in that for each try.

    Returns the function that stops this.
    """
    with needing_extra("otel"):
        from asyncflow.engine.api.spans import Spans
    return engine.subscribe(Spans(engine, tracer_provider).on_event)

"""Turning on OpenTelemetry, which is an extra."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from asyncflow.core.errors import needing_extra
from asyncflow.engine.api.engine import Engine, internals_of


def trace_runs(engine: Engine, tracer_provider: Any = None) -> Callable[[], None]:
    """Make a span for each run, under that of whoever starts it, and one in that for each try.

    Returns the function that stops this.
    """
    with needing_extra("otel"):
        from asyncflow.engine.api.spans import Spans
    spans, stops = Spans(engine, tracer_provider), ExitStack()
    stops.callback(engine.subscribe(spans.on_event))
    stops.callback(internals_of(engine).topics.parkings.add(spans.on_parking))
    return stops.close

"""OpenTelemetry spans for runs and their tries."""

from __future__ import annotations

from opentelemetry import context, trace

from asyncflow.core.events import Event
from asyncflow.core.states import ENDED_RUN, FAILED, FINISHED, RUNNING, UP_FOR_RETRY
from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.engine.api.run import state_of

_ENDS_A_TRY = {*FINISHED, UP_FOR_RETRY, None}
_OF_RUN = ["dag_id", "run_id"]
_OF_TRY = [*_OF_RUN, "task_id", "map_index", "try_number"]


class Spans:
    def __init__(self, engine: Engine, provider: trace.TracerProvider | None) -> None:
        self._engine = internals_of(engine)
        self._tracer = trace.get_tracer("asyncflow", None, provider)
        self._runs: dict[tuple[str, str], trace.Span] = {}
        self._tries: dict[tuple[str, str], dict[tuple[str, int], trace.Span]] = {}

    def on_event(self, event: Event) -> None:
        key = event.dag_id, event.run_id
        if event.data is not None:
            return
        if key not in self._runs:
            run = self._engine.run_at_hand(*key)
            if run is None or not run.is_running_here:
                return
            caller = state_of(run).context.copy().run(context.get_current)
            self._runs[key], self._tries[key] = (
                self._start(event.dag_id, caller, event, _OF_RUN),
                {},
            )
        if event.task_id is None:
            if event.state in ENDED_RUN:
                for span in (*self._tries.pop(key).values(), self._runs.pop(key)):
                    _end(span, event)
            return
        tries, instance = self._tries[key], (event.task_id, event.map_index)
        if event.state is RUNNING:
            if instance not in tries:
                parent = trace.set_span_in_context(self._runs[key])
                tries[instance] = self._start(event.task_id, parent, event, _OF_TRY)
            # Only an instance's own coroutine says that it runs, so the task's code inherits this.
            context.attach(trace.set_span_in_context(tries[instance]))
        elif event.state in _ENDS_A_TRY and instance in tries:
            _end(tries.pop(instance), event)

    def on_parking(self, key: tuple[str, str]) -> None:
        """It gets new ones once it is woken."""
        if key in self._runs:
            for span in (*self._tries.pop(key).values(), self._runs.pop(key)):
                span.set_attribute("asyncflow.state", "parked")
                span.end()

    def _start(
        self, name: str, parent: context.Context, event: Event, names: list[str]
    ) -> trace.Span:
        facts = {f"asyncflow.{each}": getattr(event, each) for each in names}
        return self._tracer.start_span(
            name, parent, attributes=facts, start_time=int(event.time * 1e9)
        )


def _end(span: trace.Span, event: Event) -> None:
    span.set_attribute("asyncflow.state", str(event.state or "cleared"))
    if event.state in (FAILED, UP_FOR_RETRY):
        span.set_status(trace.StatusCode.ERROR, event.reason)
    span.end(int(event.time * 1e9))

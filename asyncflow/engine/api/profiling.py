"""Where a run's time went, worked out from its events."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from asyncflow.core.states import FINISHED, QUEUED, RUNNING
from asyncflow.engine.state.calls import Called
from asyncflow.engine.state.tries import Try

if TYPE_CHECKING:
    from asyncflow.core.events import Event
    from asyncflow.engine.state.graph import InstanceGraph
    from asyncflow.engine.state.instance import Instance
    from asyncflow.engine.state.run import RunState

Phase = Literal["upstreams", "slot", "engine", "code", "waiting"]
PHASES: tuple[Phase, ...] = ("upstreams", "slot", "engine", "code", "waiting")
_HANDOVER = 0.1
"""Seconds within which a freed slot is taken."""


class Span(NamedTuple):
    """`waiting` is for a sensor, a trigger, a signal or a retry."""

    phase: Phase
    start: float
    end: float


class Timeline:
    """One instance's time, from its run's start or its last clearing."""

    def __init__(self, instance: Instance, events: list[Event], now: float) -> None:
        self.name = instance.name
        self.task_id, self.map_index = instance.node.task_id, instance.map_index
        self.caller = instance.call.caller if isinstance(instance, Called) else None
        self.state = instance.state
        self.begin = events[0].time
        self.end = events[-1].time if self.state in FINISHED else now
        self.spans = list(self._spans(events, instance.last_try))
        self.held_by: Timeline | None = None
        """The instance whose end let it start: an upstream, or one that gave up its slot."""

    def _spans(self, events: list[Event], last: Try | None) -> Iterator[Span]:
        lags = {}
        while last:
            lags[last.number], last = last.lag, last.previous
        for event, (start, end) in zip(
            events, pairwise([*(e.time for e in events), self.end]), strict=True
        ):
            if event.state is RUNNING:
                entered = min(start + lags.pop(event.try_number, 0), end)
                yield from (Span("engine", start, entered), Span("code", entered, end))
            elif event.state not in FINISHED:
                yield Span("slot" if event.state is QUEUED else "waiting", start, end)

    @property
    def own_seconds(self) -> float:
        """Without its waits for others."""
        return self.seconds("code", "waiting")

    def seconds(self, *phases: Phase) -> float:
        return sum(span.end - span.start for span in self.spans if span.phase in phases)


def _slot_holder(line: Timeline, ended: list[Timeline]) -> Timeline | None:
    """That which ended just as this one's last wait for a slot did. It may be another run's."""
    wait = next((span for span in reversed(line.spans) if span.phase == "slot"), None)
    if not (wait and (position := bisect_right(ended, wait.end, key=attrgetter("end")))):
        return None
    holder = ended[position - 1]
    is_cause = max(wait.start, wait.end - _HANDOVER) < holder.end < line.end
    return holder if is_cause else None


class Profile:
    def __init__(self, run: RunState) -> None:
        graph = run.graph
        self.dag_id, self.run_id = run.info.dag_id, run.info.run_id
        self.created, self.ended = run.info.created, run.info.ended or run.bus.now()
        by_instance: dict[tuple[str, int], list[Event]] = defaultdict(list)
        cleared: dict[tuple[str, int], float] = {}
        for event in run.bus.all_events():
            if event.task_id and event.state is None:
                cleared[event.task_id, event.map_index] = event.time
                by_instance.pop((event.task_id, event.map_index), None)
            elif event.task_id and event.data is None:
                by_instance[event.task_id, event.map_index].append(event)
        self._timelines = {
            key: Timeline(each, by_instance[key], self.ended)
            for each in graph.each()
            if (key := (each.node.task_id, each.map_index)) in by_instance
        }
        self.instances = list(self._timelines.values())
        """Those that have got past waiting for their upstreams, each after those."""
        self._by_end: dict[str, list[Timeline]] = defaultdict(list)
        for line in sorted(self.instances, key=attrgetter("end")):
            self._by_end[line.task_id].append(line)
        began = run.started or self.created
        for key, line in self._timelines.items():
            line.held_by = self._last_upstream(graph, line)
            since = min(max(began, cleared.get(key, 0)), line.begin)
            since = since if line.task_id in graph.plan.positions else line.begin
            ready = max(line.held_by.end if line.held_by else since, since)
            line.spans[:0] = Span("upstreams", since, ready), Span("engine", ready, line.begin)
        ended = sorted((e for e in self.instances if e.state in FINISHED), key=attrgetter("end"))
        for line in self.instances:
            line.held_by = _slot_holder(line, ended) or line.held_by

    def _last_upstream(self, graph: InstanceGraph, line: Timeline) -> Timeline | None:
        node, found = graph[line.task_id].node, []
        for index in (*node.upstream, *(link.node for link in node.sources)):
            above = graph.plan.nodes[index]
            ends = self._by_end[above.task_id]
            if node.is_paired_with(above):
                ends = list(filter(None, [self._timelines.get((above.task_id, line.map_index))]))
            if position := bisect_right(ends, line.begin, key=attrgetter("end")):
                found.append(ends[position - 1])
        return max(found, key=attrgetter("end"), default=None)

    @property
    def critical_path(self) -> list[Timeline]:
        """The instance that ended last, after each that held up the next."""
        path, line = [], max(reversed(self.instances), key=attrgetter("end"), default=None)
        while line:
            path.append(line)
            line = line.held_by
        return path[::-1]

    def longest(self, most: int) -> list[Timeline]:
        """The critical path and then those that worked longest, in the order of `instances`."""
        critical = set(self.critical_path)
        ranked = sorted(self.instances, key=lambda e: (e not in critical, -e.own_seconds))
        shown = set(ranked[:most])
        return [line for line in self.instances if line in shown]

    def trace(self) -> dict[str, Any]:
        """In Chrome's trace event format, which Perfetto opens. Lane 0 has the critical path."""
        critical = set(self.critical_path)
        events: list[dict[str, Any]] = [
            {
                "ph": "M",
                "pid": 1,
                "name": "process_name",
                "args": {"name": f"{self.dag_id} {self.run_id}"},
            },
            {
                "ph": "M",
                "pid": 1,
                "tid": 0,
                "name": "thread_name",
                "args": {"name": "critical path"},
            },
        ]
        busy: list[tuple[float, int]] = []
        for line in sorted(self.instances, key=lambda line: line.spans[1].start):
            ready, lane = line.spans[1].start, 0
            if line in critical:  # Its wait for a slot is the time of the one before it.
                ready = max(ready, line.held_by.end if line.held_by else ready)
            else:
                lane = heappop(busy)[1] if busy and busy[0][0] <= ready else len(busy) + 1
                heappush(busy, (line.end, lane))
            events.append(
                self._slice(line.name, ready, line.end, lane) | {"args": {"state": line.state}}
            )
            spans = (span._replace(start=max(span.start, ready)) for span in line.spans[1:])
            events += (self._slice(*span, lane) for span in spans if span.end > span.start)
        return {"traceEvents": events, "displayTimeUnit": "ms"}

    def _slice(self, name: str, start: float, end: float, lane: int) -> dict[str, Any]:
        first, last = (round((moment - self.created) * 1e6) for moment in (start, end))
        return {"ph": "X", "pid": 1, "tid": lane, "name": name, "ts": first, "dur": last - first}

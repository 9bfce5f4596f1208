"""A run, an instance and its try, as rows of the store."""

from __future__ import annotations

from typing import Any

from msgspec import json, msgpack

from asyncflow.core.errors import StoredError
from asyncflow.core.states import SUCCESS, TaskInstanceState
from asyncflow.core.wording import describe
from asyncflow.engine.state.callbacks import Owed
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.tries import Try
from asyncflow.runtime.backend import Source
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.tracebacks import format_error
from asyncflow.store.rows import TryDetail, storable

_NO_TRY = (None,) * 6
_TEXTS: dict[Any, str | None] = {None: None} | {each: each.value for each in TaskInstanceState}
"""sqlite3 is slow to take anything but an exact `str`."""
_LONGEST_TRACEBACK = 100_000


def row_of(instance: Instance, record: Try | None) -> tuple[Any, ...]:
    """Its run's key, and the fields of `TryRow`."""
    event, graph = instance.event, instance.graph
    items = instance.mapped_items if instance.map_index < 0 else None
    return (
        graph.bus.key,
        instance.node.task_id,
        instance.map_index,
        record.number if record else 0,
        _TEXTS[instance.state],
        storable(event.reason) if event else "",
        event.time if event else graph.bus.now(),
        instance.cleared_at,
        instance.forgiven,
        len(items) if items else None,
        instance in graph.cut_off,
        _packed(graph.owed.get(instance)) if graph.owed and record is instance.last_try else None,
        instance.is_settled or None,
        msgpack.encode(origin) if (origin := instance.origin) else None,
        *(_of_try(instance, record) if record else _NO_TRY),
    )


def row_of_run(run: RunState) -> tuple[Any, ...]:
    """In the order that `writes.RUNS` takes."""
    stopper, bus, info = run.stopper, run.bus, run.info
    reason = storable(stopper.reason if stopper and not bus.run_has_ended else bus.run_reason)
    times = run.started, info.ended, info.deadline
    stop = stopper.how.name if stopper else None
    keeps_room = (run.keeps_room and info.ended is None) or None
    return bus.key, str(bus.run_state), reason, *times, stop, _packed(run.owed), keeps_room


def _packed(owed: Owed | None) -> str | None:
    return json.encode(owed).decode() if owed else None


def _of_try(instance: Instance, record: Try) -> tuple[Any, ...]:
    xcoms = detail = None
    if record.has_new_xcoms:
        record.has_new_xcoms = False  # First, as a thread may be pushing.
        xcoms = msgpack.encode(dict(record.unsaved or ()))
    is_plain = record.state is SUCCESS or record.ended is None
    if (
        not is_plain
        or record.returned
        or record.pauses
        or record.wait
        or record.is_restored
        or record.rendered
        or record.skips
        or record.label
        or record.callbacks
    ):
        detail = msgpack.encode(_detail(instance, record))
    elif record.sources:
        detail = msgpack.encode(TryDetail(sources=_sources(instance, record.sources)))
    if record.is_over and instance not in instance.graph.owed:
        record.unsaved = None
    return _TEXTS[record.state], record.started, record.ended, record.lag, detail, xcoms


def _detail(instance: Instance, record: Try) -> TryDetail:
    def clean(text: str) -> str:
        return storable(mask(text, graph.info.secrets))[-_LONGEST_TRACEBACK:]

    error, graph, tasks = record.error, instance.graph, instance.graph.plan.positions
    return TryDetail(
        clean(record.reason),
        None
        if error is None
        else clean(str(error) if isinstance(error, StoredError) else describe(error)),
        None if error is None else clean(format_error(error)),
        record.interruption is not None,
        record.rendered and {storable(name): clean(text) for name, text in record.rendered.items()},
        [([name for name in names if name in tasks], storable(why)) for names, why in record.skips],
        record.label and storable(record.label),
        record.returned and storable(record.returned),
        record.retry_delay,
        record.wait,
        record.sources and _sources(instance, record.sources),
        record.callbacks,
        _error_data(error, graph.info) if error is not None and graph.info.parent else None,
    )


def _error_data(error: BaseException, info: RunInfo) -> Any:
    from asyncflow.engine.tries.errors import as_data

    return error.data if isinstance(error, StoredError) else as_data(error, info.secrets)


def _sources(instance: Instance, sources: list[Source]) -> list[Source]:
    secrets = instance.graph.info.secrets
    return [
        (storable(keyword), kind, storable(mask(name, secrets)) if kind == "text" else name)
        for keyword, kind, name in sources
    ]

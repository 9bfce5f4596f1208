"""An instance and its try, as a row of the store."""

from __future__ import annotations

from time import time
from typing import TYPE_CHECKING, Any

from msgspec import msgpack

from asyncflow.core.errors import StoredError
from asyncflow.core.states import SUCCESS
from asyncflow.core.wording import describe
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.log import abbreviated
from asyncflow.runtime.secrets import MASK, known, mask
from asyncflow.runtime.tracebacks import format_error
from asyncflow.store.rows import TryDetail, storable

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance

_NO_TRY = (None,) * 6
_LONGEST_TRACEBACK = 100_000


def row_of(instance: Instance, key: Instance | Attempt) -> tuple[Any, ...]:
    """In the order of `TryRow`. `key` is the try, or the instance if it has had none."""
    event, attempt = instance.event, None if key is instance else key
    items = instance.mapped_items if instance.map_index < 0 else None
    return (
        instance.flow.key,
        instance.node.task_id,
        instance.map_index,
        attempt.number if attempt else 0,  # type: ignore[union-attr]
        instance.state,
        storable(event.reason) if event else "",
        event.time if event else time(),
        instance.cleared_at,
        instance.forgiven,
        len(items) if items else None,
        instance in instance.flow.cut_off,
        *(_of_try(attempt) if attempt else _NO_TRY),  # type: ignore[arg-type]
    )


def row_of_run(flow: Flow) -> tuple[Any, ...]:
    """In the order that `writes.Changes` takes."""
    stop, bus, info = flow.stopper and flow.stopper.how, flow.bus, flow.info
    reason = storable(flow.halted if flow.halted and not bus.run_has_ended else bus.run_reason)
    times = flow.started, info.ended, info.deadline
    return flow.key, bus.run_state, reason, *times, stop.name if stop else None


def _of_try(attempt: Attempt) -> tuple[Any, ...]:
    encoded, detail = attempt.unsaved, None
    xcoms = None if encoded is None else msgpack.encode(dict(encoded))
    is_plain = attempt.state is SUCCESS or attempt.ended is None
    if encoded and RETURN_KEY in encoded and (known() or attempt.run.secrets):
        shown = mask(abbreviated(attempt.xcoms.get(RETURN_KEY)), attempt.run.secrets)
        attempt.returned = storable(shown) if MASK in shown else None
    if (
        not is_plain
        or attempt.returned
        or attempt.pauses
        or attempt.rendered
        or attempt.skips
        or attempt.label
    ):
        detail = msgpack.encode(_detail(attempt))
    if attempt.is_over:
        attempt.unsaved = None
    return attempt.state, attempt.started, attempt.ended, attempt.lag, detail, xcoms


def _detail(attempt: Attempt) -> TryDetail:
    def clean(text: str) -> str:
        return storable(mask(text, attempt.run.secrets))[-_LONGEST_TRACEBACK:]

    error, tasks = attempt.error, attempt.flow.plan.positions
    return TryDetail(
        clean(attempt.reason),
        None
        if error is None
        else clean(str(error) if isinstance(error, StoredError) else describe(error)),
        None if error is None else clean(format_error(error)),
        attempt.interruption is not None,
        attempt.rendered and {name: clean(text) for name, text in attempt.rendered.items()},
        [
            ([name for name in names if name in tasks], storable(why))
            for names, why in attempt.skips
        ],
        attempt.label and storable(attempt.label),
        attempt.returned,
        attempt.retry_delay,
        attempt.wait,
    )

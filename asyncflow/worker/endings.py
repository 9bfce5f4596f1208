"""Getting a segment's error, or its pause, back to the engine."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import Any

from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    StoredError,
    UnserializableValue,
)
from asyncflow.core.wording import describe
from asyncflow.executors.messages import Carried, Ending
from asyncflow.executors.wire import Wire
from asyncflow.runtime.tracebacks import format_error
from asyncflow.runtime.waiting import BaseTrigger, Pause, TaskDeferred


def ending_of(wire: Wire, error: BaseException | None, carried: Carried | None) -> Ending:
    if error is None:
        return Ending(None, None, "", carried)
    traceback, stand_in = "" if isinstance(error, Pause) else format_error(error), _stand_in(error)
    with suppress(UnserializableValue):
        return Ending(wire.dumps(error), stand_in, traceback, carried)
    attributes = vars(error).copy()
    try:
        return Ending(wire.dumps(_lightened(wire, error)), stand_in, traceback, carried)
    except Exception as problem:
        if isinstance(error, Pause):
            stand_in = AirflowFailException(f"{stand_in} {problem}")
        return Ending(None, stand_in, traceback, carried)
    finally:
        vars(error).update(attributes)  # Its callbacks may get it here.


def _stand_in(error: BaseException) -> Exception:
    """A substitute error that can always be pickled, and has the same effect."""
    if isinstance(error, Pause):
        return AirflowFailException("Its trigger cannot reach the engine.")
    for kind in (AirflowSkipException, AirflowFailException):
        if isinstance(error, kind):
            return kind(str(error))
    return StoredError(describe(error))


def _lightened(wire: Wire, error: BaseException) -> BaseException:
    if isinstance(error, TaskDeferred):
        error.trigger = _Serialized(error.trigger)  # type: ignore[assignment]
    else:
        for name in vars(error).keys() - wire.dumps_each(vars(error)).keys():
            vars(error)[name] = None
    return error


class _Serialized:
    """It arrives as the trigger that `serialize` describes."""

    def __init__(self, trigger: BaseTrigger) -> None:
        self._make = partial(type(trigger), **trigger.serialize()[1])

    def __reduce__(self) -> tuple[Any, ...]:
        return self._make, ()

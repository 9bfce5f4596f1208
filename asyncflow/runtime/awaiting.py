"""Telling from its frames whether a task's code awaits nothing but calls."""

import asyncio
import dis
import gc
from collections.abc import Iterator
from inspect import isasyncgen, isgenerator
from itertools import islice
from types import CodeType, CoroutineType, FrameType, ModuleType
from typing import Any

from asyncflow.core.caches import cached_by_code
from asyncflow.graph.source import is_built_in, is_ours

_OF_CALLS = "asyncflow.engine.tries.calls", "asyncflow.worker.awaited"
_CANCELS = "BaseException", "CancelledError", "GeneratorExit"
_NOT_ITS_OWN = ModuleType, FrameType, CoroutineType, asyncio.Future, asyncio.AbstractEventLoop
_MOST_SEARCHED = 500


def awaits_only_calls(waiter: asyncio.Future[Any]) -> bool:
    """Only then can it be stopped and replayed later. When in doubt it is false.

    A timer of asyncio's would never fire meanwhile, and whatever a `with` block holds, such as a
    lock or a timeout, would be let go. A `finally` would clean up what the task still needs.
    """
    if waiter.done():
        return True
    if not isinstance(waiter, asyncio.Task):
        gathered = getattr(waiter, "_children", None)
        return gathered is not None and all(map(awaits_only_calls, gathered))
    coroutine: Any = waiter.get_coro()
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "ag_frame", None):
        module, names = frame.f_globals.get("__name__"), frame.f_locals
        if module in _OF_CALLS:
            return True
        if frame.f_code is asyncio.wait.__code__:
            return names["timeout"] is None and all(map(awaits_only_calls, names["fs"]))
        if module == "asyncio.tasks" or _would_notice(frame):
            return False
        if not is_ours(frame.f_code.co_filename) and any(map(_would_notice, _paused_in(coroutine))):
            return False
        coroutine = _awaited_by(coroutine)
    awaited = getattr(waiter, "_fut_waiter", None)
    return awaited is not None and awaits_only_calls(awaited)


def _awaited_by(coroutine: Any) -> Any:
    awaited = coroutine.ag_await if isasyncgen(coroutine) else coroutine.cr_await
    if type(awaited).__name__ == "async_generator_asend":  # It has no attribute for its generator.
        return next(filter(isasyncgen, gc.get_referents(awaited)))
    if isgenerator(awaited) and awaited.gi_frame and is_ours(awaited.gi_code.co_filename):
        return awaited.gi_frame.f_locals.get("work")  # That of a `Stopwatch`.
    return awaited


def _paused_in(coroutine: Any) -> Iterator[FrameType]:
    """The frames of the generators that it holds, which would be closed with it."""
    held = gc.get_referents(coroutine)
    for each in islice(held, _MOST_SEARCHED):
        if frame := (isgenerator(each) and each.gi_frame) or (isasyncgen(each) and each.ag_frame):
            yield frame
        if not (callable(each) or isinstance(each, _NOT_ITS_OWN) or is_built_in(type(each))):
            held += gc.get_referents(each)[:_MOST_SEARCHED]


def _would_notice(frame: FrameType) -> bool:
    return not is_ours(frame.f_code.co_filename) and _notices_a_cancel(frame.f_code, frame.f_lasti)


@cached_by_code
def _notices_a_cancel(code: CodeType, offset: int) -> bool:
    """Whether anything but an `except` for other errors surrounds that instruction."""
    bytecode: Any = dis.Bytecode(code)
    steps = {each.offset: each for each in bytecode}
    entries = list(bytecode.exception_entries)
    while entry := next((each for each in entries if each.start <= offset < each.end), None):
        entries.remove(entry)
        offset = entry.target
        if steps[offset].opname == "PUSH_EXC_INFO" and not _lets_a_cancel_pass(steps, offset + 2):
            return True
    return False


def _lets_a_cancel_pass(steps: dict[int, dis.Instruction], offset: int) -> bool:
    """Each `except` loads its classes, compares, and jumps to the next. The last raises again."""
    following = (each for at, each in steps.items() if at >= offset)
    for step in following:
        if step.opname == "CHECK_EXC_MATCH":
            jump = next(each for each in following if "JUMP" in each.opname)
            return _lets_a_cancel_pass(steps, jump.argval)
        if step.argval in _CANCELS or not step.opname.startswith(("LOAD_", "BUILD_", "EXTENDED")):
            return step.opname == "RERAISE"
    return False

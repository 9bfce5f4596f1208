"""Telling from its frames whether a task's code awaits nothing but calls."""

import asyncio
import concurrent.futures
import dis
import gc
from collections import deque
from collections.abc import Iterable, Iterator
from contextvars import Context
from inspect import isasyncgen, isgenerator
from itertools import islice
from subprocess import Popen
from threading import Thread
from types import (
    AsyncGeneratorType,
    CellType,
    CodeType,
    CoroutineType,
    FrameType,
    GeneratorType,
    ModuleType,
)
from typing import Any

from asyncflow.core.caches import cached_by_code
from asyncflow.graph.source import is_built_in, is_ours
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.borrowing import borrows

_OF_CALLS = "asyncflow.engine.tries.calls", "asyncflow.worker.awaited"
_CANCELS = "BaseException", "CancelledError", "GeneratorExit"
_NOT_SEARCHED = ModuleType, FrameType, CoroutineType, asyncio.Future, asyncio.AbstractEventLoop
_CONTAINERS = CellType, deque, dict, list, set, tuple
_MOST_SEARCHED = 500


def awaits_only_calls(tasks: Iterable[asyncio.Future[Any]]) -> bool:
    """Only then can their try be stopped and replayed later. When in doubt it is false.

    A timer of asyncio's would never fire meanwhile, and whatever a `with` block holds, such as a
    lock or a timeout, would be let go. A `finally` would clean up what the task still needs, and
    what it has borrowed without one would never be given back. Work that it has started in the
    background would be started again.
    """
    waiters = list(seen := set(tasks))
    while waiters:
        if (others := _awaited_or_held(waiters.pop())) is None:
            return False
        waiters += (new := set(others) - seen)
        seen |= new
    return True


def _awaited_or_held(waiter: asyncio.Future[Any]) -> list[Any] | None:
    """The futures that it needs beside its calls. `None` if it could not be replayed anyway."""
    if waiter.done():
        return []
    if not isinstance(waiter, asyncio.Task):
        return getattr(waiter, "_children", None)  # Those of a `gather`.
    coroutine: Any = waiter.get_coro()
    futures: list[Any] = []
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "ag_frame", None):
        module, names = frame.f_globals.get("__name__"), frame.f_locals
        if module in _OF_CALLS:
            return futures
        if frame.f_code is asyncio.wait.__code__:
            return [*futures, *names["fs"]] if names["timeout"] is None else None
        if module == "asyncio.tasks" or _would_notice(frame):
            return None
        for each in () if is_ours(frame.f_code.co_filename) else _held_by(coroutine):
            if isinstance(each, asyncio.Future):
                futures.append(each)
            elif _is_under_way(each):
                return None
        coroutine = awaited_by(coroutine)
    awaited = getattr(waiter, "_fut_waiter", None)
    return None if awaited is None else [*futures, awaited]


def awaited_by(coroutine: Any) -> Any:
    awaited = coroutine.ag_await if isasyncgen(coroutine) else coroutine.cr_await
    if type(awaited).__name__ == "async_generator_asend":  # It has no attribute for its generator.
        return next(filter(isasyncgen, gc.get_referents(awaited)))
    if isgenerator(awaited) and awaited.gi_frame and is_ours(awaited.gi_code.co_filename):
        return awaited.gi_frame.f_locals.get("work")  # That of a `Stopwatch`.
    return awaited


def _held_by(coroutine: Any) -> Iterator[Any]:
    """Its locals and their items. Of what is inside an object, which may be shared, generators."""
    held = [(each, True) for each in gc.get_referents(coroutine)]
    for each, is_local in islice(held, _MOST_SEARCHED):
        if is_local or isgenerator(each) or isasyncgen(each):
            yield each
        if not (callable(each) or isinstance(each, _NOT_SEARCHED) or is_built_in(type(each))):
            is_local &= type(each) in _CONTAINERS
            held += ((inner, is_local) for inner in gc.get_referents(each)[:_MOST_SEARCHED])


def try_of(task: asyncio.Task[Any]) -> object:
    """The try whose code has started it. Before Python 3.12 a task does not show its context."""
    contexts = (each for each in gc.get_referents(task) if type(each) is Context)
    return next((each.get(current_try) for each in contexts), None)


def _is_under_way(value: Any) -> bool:
    match value:
        case GeneratorType(gi_frame=frame) | AsyncGeneratorType(ag_frame=frame):
            return bool(frame and _would_notice(frame))  # It would be closed with its holder.
        case asyncio.TimerHandle():
            return not value.cancelled() and value.when() > asyncio.get_running_loop().time()
        case Thread():
            return value.is_alive()
        case concurrent.futures.Future():
            return not value.done()
        case asyncio.subprocess.Process() | Popen():
            return value.returncode is None
    return False


def _would_notice(frame: FrameType) -> bool:
    if is_ours(frame.f_code.co_filename):
        return False
    return _notices_a_cancel(frame.f_code, frame.f_lasti) or borrows(frame)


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

"""Sending what a try prints or logs to its own log, while the host's output passes through."""

import codecs
import io
import logging
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TextIO

from asyncflow.runtime.backend import current_try
from asyncflow.runtime.secrets import mask, secrets_in
from asyncflow.runtime.secrets.spellings import spellings_of

_HANDLER_EMIT = logging.StreamHandler.emit.__code__
_CONTAINERS = frozenset({dict, list, tuple})
_is_masked = ContextVar("asyncflow.masked", default=False)
_RecordFactory = Callable[..., logging.LogRecord]


class _Stream:
    is_muted = False

    def __init__(self, name: str, original: TextIO) -> None:
        self._level = name
        self.original = original

    def write(self, text: str) -> int:
        backend = current_try.get()
        # What a logging handler writes is the host's; the try already has the record.
        if backend is not None and sys._getframe(1).f_code is not _HANDLER_EMIT:
            if not isinstance(text, str):
                raise TypeError(f"write() argument must be str, not {type(text).__name__}")
            if backend.write_log(self._level, text):
                return len(text)
        if self.is_muted:
            return len(text)
        self.original.write(mask(text) if _is_masked.get() else text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    @property
    def buffer(self) -> Any:
        return _Buffer(self) if current_try.get() else self.original.buffer

    def isatty(self) -> bool:
        return current_try.get() is None and self.original.isatty()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)


class _Buffer(io.BufferedIOBase):
    def __init__(self, stream: _Stream) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: Any) -> int:
        self._stream.write(self._decoder.decode(data := bytes(memoryview(data))))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.original.fileno()


def _secrets_in_arguments(record: logging.LogRecord) -> list[str]:
    """The spellings of what a logged dict has under a sensitive name."""
    given = (record.msg, *record.args) if type(record.args) is tuple else (record.msg, record.args)
    if _CONTAINERS.isdisjoint(map(type, given)):
        return []
    found = secrets_in([each for each in given if type(each) in _CONTAINERS])
    return [spelling for secret in found for spelling in spellings_of(secret)]


class _Records:
    def __init__(self, original: _RecordFactory) -> None:
        self.original = original
        self._formatter = logging.Formatter()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self.original(*args, **kwargs)
        # An earlier engine's factory may still be called, wrapped in one of the host's.
        if self is _records and (backend := current_try.get()) is not None:
            own = []
            try:
                own = _secrets_in_arguments(record)
                has_more = record.exc_info or record.stack_info
                text = self._formatter.format(record) if has_more else record.getMessage()
            except Exception:  # A log call with wrong arguments does not fail its task.
                text = f"{record.msg!r} % {record.args!r}"
            secrets = [*backend.run.secrets, *own] if own else backend.run.secrets
            backend.write_log(record.levelname.lower(), mask(text, own) if own else text)
            if mask(text, secrets) != text:  # The host's handlers get it.
                record.msg, record.args = mask(getattr(record, "message", text), secrets), ()
                record.exc_text = mask(record.exc_text or "", secrets) or None
                record.exc_info = None
        elif _is_masked.get():
            with suppress(Exception):  # Logging reports wrong arguments itself.
                if (shown := mask(text := record.getMessage())) != text:
                    record.msg, record.args = shown, ()
        return record


_lock = threading.Lock()
_open_engines = 0
_records: _Records | None = None


@contextmanager
def muted() -> Iterator[None]:
    """Drop all output that does not come from a try."""
    _Stream.is_muted = True
    try:
        yield
    finally:
        _Stream.is_muted = False


@contextmanager
def masked() -> Iterator[None]:
    """Mask what is printed or logged outside a try, as by a DAG file that is loading."""
    install()
    token = _is_masked.set(True)
    try:
        yield
    finally:
        _is_masked.reset(token)
        uninstall()


def install() -> None:
    """Each engine calls this as it opens. What is already wrapped stays as it is."""
    global _open_engines, _records
    with _lock:
        _open_engines += 1
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if stream is not None and not isinstance(stream, _Stream):
                setattr(sys, name, _Stream(name, stream))
        if _records is None:
            _records = _Records(logging.getLogRecordFactory())
            logging.setLogRecordFactory(_records)


def uninstall() -> None:
    """The last engine to close restores the originals, but leaves what the host has set since."""
    global _open_engines, _records
    with _lock:
        _open_engines -= 1
        if _open_engines:
            return
        for name in ("stdout", "stderr"):
            if isinstance(stream := getattr(sys, name), _Stream):
                setattr(sys, name, stream.original)
        if _records and logging.getLogRecordFactory() is _records:
            logging.setLogRecordFactory(_records.original)
        _records = None

"""A try's log in memory, and the logger that operators write to."""

import logging
import reprlib
import time
from collections import deque
from collections.abc import Iterable
from threading import RLock

from asyncflow.core.copying import may_block_if_large
from asyncflow.core.events import LogEntry
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.secrets import MASK, is_sensitive, mask, secrets_in
from asyncflow.runtime.secrets.registry import registry
from asyncflow.runtime.secrets.spellings import spellings_of

KEPT_CHARACTERS = 1_000_000
LONGEST_LINE = 65_536
_ENTRY_COST = 64  # So that a flood of empty lines is bounded too.
STREAMS = ("stdout", "stderr")


class TryLog:
    """Keeps the end of what a try said. Text is masked by the line, so a secret is never split."""

    __slots__ = (
        "_dropped",
        "_dropped_lines",
        "_entries",
        "_lock",
        "_secrets",
        "_size",
        "_unfinished",
    )

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = secrets
        self._entries: list[LogEntry] | deque[LogEntry] = []
        """It starts as a list, which is smaller, and becomes a deque once entries are dropped."""
        self._size = self._dropped = self._dropped_lines = 0
        self._unfinished: dict[str, str] = {}
        self._lock = RLock()

    def on_entry(self, entry: LogEntry) -> None:
        """A hook for subclasses, called with each entry in order."""

    def write(self, level: str, text: str) -> None:
        """Add a record, or any piece of a stream."""
        with self._lock:
            if level in STREAMS:
                text, newline, rest = (self._unfinished.pop(level, "") + text).rpartition("\n")
                if len(rest) > LONGEST_LINE:
                    text += newline + rest
                else:
                    self._unfinished.update({level: rest} if rest else ())
                    if not newline:
                        return
            entry = LogEntry(time.time(), level, mask(text, self._secrets)[-KEPT_CHARACTERS:])
            self._entries.append(entry)
            self._size += len(entry.text) + _ENTRY_COST
            if self._size > KEPT_CHARACTERS:
                self._drop_oldest()
            self.on_entry(entry)

    def flush(self) -> None:
        if self._unfinished:
            with self._lock:
                for level in sorted(self._unfinished, reverse=True):
                    self.write(level, "\n")

    def _drop_oldest(self) -> None:
        entries = self._entries
        self._entries = entries = entries if isinstance(entries, deque) else deque(entries)
        while self._size > KEPT_CHARACTERS and len(entries) > 1:
            oldest = entries.popleft().text
            self._size -= len(oldest) + _ENTRY_COST
            self._dropped += 1
            self._dropped_lines += oldest.count("\n") + 1

    def numbered(self) -> list[tuple[int, LogEntry]]:
        """The entries that are kept, each with its number among all, from 1."""
        with self._lock:
            return list(enumerate(self._entries, self._dropped + 1))

    def entries(self) -> list[LogEntry]:
        with self._lock:
            kept = list(self._entries)
            if self._dropped_lines:
                note = f"{self._dropped_lines:,} earlier lines were not kept."
                kept.insert(0, LogEntry(kept[0].time, "warning", note))
            return kept


class _Abbreviator(reprlib.Repr):
    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__()
        self._secrets = secrets
        self.maxdict = self.maxlist = self.maxtuple = self.maxset = 20
        self.maxlevel = 4
        self.maxstring = self.maxother = 500

    def repr1(self, x: object, level: int) -> str:
        """`reprlib` dispatches on the class's name, and a user's may be `array` or `set`."""
        is_builtin = type(x).__module__ in ("builtins", "collections", "array")
        return super().repr1(x, level) if is_builtin else self.repr_instance(x, level)

    # Text is masked before it is cut, since half a secret would not be recognised.
    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(mask(x, self._secrets), level)

    def repr_int(self, x: int, level: int) -> str:
        """Python refuses to write out one of over 4,300 digits."""
        bits = x.bit_length()
        return super().repr_int(x, level) if bits < 2000 else f"<a number of {bits:,} bits>"

    def repr_instance(self, x: object, level: int) -> str:
        try:
            may_block_if_large(x)
            own = (each for secret in secrets_in(x) for each in spellings_of(secret))
            text = mask(repr(x), [*self._secrets, *own])
        except Exception:
            text = f"<{type(x).__name__}>"
        return text if len(text) <= self.maxother else text[: self.maxother] + "..."

    def repr_dict(self, x: dict[object, object], level: int) -> str:
        return super().repr_dict({k: MASK if is_sensitive(k) else v for k, v in x.items()}, level)


def abbreviated(value: object, secrets: Iterable[str] = ()) -> str:
    """A value as a line of a log."""
    return (_Abbreviator(secrets) if secrets else _PLAIN).repr(value)


_PLAIN = _Abbreviator(())


def masked_result(value: object, encoded: bytes, secrets: Iterable[str]) -> str | None:
    """A result as a log shows it, if that holds a secret which a later reader may not know."""
    # Nearly every engine on PostgreSQL has a password, so that one gets a quicker search.
    may_hold_one = secrets or any(
        text not in registry.of_stores or text.encode(errors="replace") in encoded
        for text in list(registry.holders)
    )
    shown = mask(abbreviated(value, secrets), secrets) if may_hold_one else ""
    return shown if MASK in shown else None


class _OutsideTries(logging.Handler):
    """A try's records are taken as they are made. Any others are the host's to handle."""

    def emit(self, record: logging.LogRecord) -> None:
        host = logging.getLogger(record.name)
        if current_try.get() is None and host.isEnabledFor(record.levelno):
            host.handle(record)


# It stands outside logging's hierarchy, so its level is no change to the host's configuration.
task_logger = logging.Logger("asyncflow.task", logging.INFO)
task_logger.addHandler(_OutsideTries())


class LoggingMixin:
    @property
    def log(self) -> logging.Logger:
        """Writes to the running try's log, from INFO up."""
        return task_logger

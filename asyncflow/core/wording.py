"""Pieces of messages."""

from collections.abc import Callable, Iterable
from itertools import islice


def closest(name: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(str(name), list(known), 1, cutoff)), None)


def did_you_mean(name: object, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to a complaint about `name`, or nothing if no known name is near."""
    match = closest(name, known, cutoff)
    return f" Did you mean `{match}`?" if match else ""


def listing(names: Iterable[str], most: int = 3) -> str:
    """Such as "`a`, `b` and `c`", or "`a`, `b`, `c` and more"."""
    shown = [f"`{name}`" for name in islice(names, most + 1)]
    if len(shown) > most:
        shown[-1] = "more"
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def as_text(value: object, write: Callable[[object], str] = str) -> str:
    """Like `str`, but never raises. `str` refuses a number of over 4,300 digits, for one."""
    try:
        return write(value)
    except Exception:
        return hex(value) if isinstance(value, int) else f"<{type(value).__name__}>"


def describe(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:  # A user's exception may have a broken __str__.
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def span(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.{1 if 0 < seconds < 1e-4 else 0}f} µs" if seconds else "-"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:,.2f} s"

"""Telling which characters of a rendered command came from whoever triggered the run.

A value can reach a command through any filter, loop, macro or include, so we do not follow it.
We render again with its special characters disguised as letters, and compare. If the shell
syntax of the command is the same either way, then the value supplied none of it.
"""

import re
import shlex
import string
from collections.abc import Callable, Iterator
from typing import Any

from asyncflow.core.values import record_fields

HARMLESS = string.ascii_letters + string.digits + "_-./:,@%+=~^"
NEEDS_QUOTES = " !?*#"
"""These mean something to the shell only outside quotes."""
SYNTAX = "".join(c for c in map(chr, range(128)) if c not in HARMLESS + NEEDS_QUOTES)

# Yi syllables are printable and have no case, so they survive repr(), upper() and the like.
_OFFSET = 0xA000
_REVEAL = {_OFFSET + ord(character): character for character in SYNTAX + NEEDS_QUOTES}


def disguise(value: Any, characters: str) -> Any:
    """`value`, with these characters of all its strings replaced by letters."""
    letters = {ord(c): _OFFSET + ord(c) for c in characters}
    return _rewritten(value, lambda text: text.translate(letters))


def disguise_copies(value: Any, source: Any, characters: str) -> Any:
    """Like `disguise`, but only where `value` has a string of `source`, or part of one."""
    # Skip lone separators such as ";", which appear in unrelated texts too.
    originals = {text for text in texts_in(source) if any(map(str.isalnum, text))}
    disguised = {text: twin for text in originals if (twin := disguise(text, characters)) != text}
    if not disguised:
        return value
    whole = "\0".join(disguised)
    forms = {shlex.quote(text): shlex.quote(text) for text in disguised} | disguised
    pattern = re.compile("|".join(map(re.escape, sorted(forms, key=len, reverse=True))))

    def rewrite(text: str) -> str:
        if (twin := disguise(text, characters)) == text or text in disguised:
            return str(twin)
        if text in whole and any(map(str.isalnum, text)):
            return str(twin)
        return pattern.sub(lambda match: forms[match[0]], text)

    return _rewritten(value, rewrite)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.items())
    elif (fields := record_fields(value)) is not None:
        value = [getattr(value, name) for name in fields]
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from texts_in(item)
    else:
        yield str(value)


def _rewritten(value: Any, rewrite: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return rewrite(value)
    if isinstance(value, dict):
        return {_rewritten(k, rewrite): _rewritten(v, rewrite) for k, v in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_rewritten(item, rewrite) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if value is None or isinstance(value, int | float):
        return value
    may_change = record_fields(value) is not None or rewrite(text := str(value)) != text
    return _Disguised(value, rewrite) if may_change else value


class _Disguised:
    """Any other object that a program put in a conf, such as a path or a dataclass."""

    def __init__(self, value: Any, rewrite: Callable[[str], str]) -> None:
        self._value = value
        self._rewrite = rewrite

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._value, name)
        if callable(found):
            return lambda *args, **kwargs: _rewritten(found(*args, **kwargs), self._rewrite)
        return _rewritten(found, self._rewrite)

    def __str__(self) -> str:
        return self._rewrite(str(self._value))


def reveal(text: str) -> str:
    return text.translate(_REVEAL)


def shell_code(value: Any) -> str:
    """The template filter by which an author lets a value be shell code."""
    return reveal(str(value))


def only(text: str, characters: str) -> list[str]:
    return [text[position] for position in positions(text, characters)]


def positions(text: str, characters: str) -> list[int]:
    return [match.start() for match in re.finditer(f"[{re.escape(characters)}]", text)]


_TOKEN = re.compile(r"""\\.|\$\(|<<<|<<-?\s*\\?(['"]?)(\w+)\1(?=\s)|<<|\$'|.""", re.DOTALL)
_CLOSER = {"'": "'", '"': '"', "`": "`", "$(": ")", "(": ")"}
_WORD_START = r"(?<![^\s;&|(`/])"
_BEYOND_US = re.compile(
    # These hand text to a second shell, which would split it again.
    rf"{_WORD_START}(eval|ssh|su|trap|watch|parallel)\s"
    rf"|{_WORD_START}(ba|da|k|z)?sh\b[^\n;&|]*?(\s-\w*c\b|<)|\|\s*\S*\b(ba|da|k|z)?sh\s*($|[\n;&|)-])"
    # A pattern's lone parenthesis would be taken for the end of the substitution.
    r"|\$\([^)]*\bcase\s"
)


def unquoted_disguises(command: str) -> set[int] | None:
    """The positions of the disguised characters that stand outside quotes and here-documents.

    `None` if we cannot be sure how the shell will read the command.
    """
    if _BEYOND_US.search(command):
        return None
    found = set()
    closers: list[str] = []
    heredoc_ends: list[str] = []
    position = 0
    while match := _TOKEN.match(command, position):
        token, inside = match[0], closers[-1] if closers else ""
        position = match.start() + 1 if inside == "'" else match.end()
        if token[0] == inside:
            closers.pop()
        elif inside == "'" or (inside == '"' and token not in ("$(", "`")):
            position -= len(token) - 1 if inside == '"' and token[0] != "\\" else 0
        elif token in ("<<", "$'") or (match[2] and ")" in closers):
            return None
        elif token in _CLOSER:
            closers.append(_CLOSER[token])
        elif token == "#" and command[match.start() - 1 : match.start()] in " \t\n;&|(":
            position = (command + "\n").index("\n", position)
        elif match[2]:
            heredoc_ends.append(match[2])
        elif ord(token[0]) in _REVEAL:
            found.add(match.start())
        while token == "\n" and heredoc_ends and inside not in ("'", '"'):
            end = re.compile(rf"^\t*{heredoc_ends.pop(0)}$", re.MULTILINE).search(command, position)
            if end is None or re.search(r"\$\(|`", command[position : end.start()]):
                return None
            position = end.end()
    return None if closers else found

"""The ways in which printing, quoting and encoding write a secret."""

import json
import re
from base64 import b64encode
from collections.abc import Callable, Iterator

from asyncflow.runtime.secrets.names import SHORTEST

_Escape = Callable[[str], str]
_NEEDS_NO_ESCAPE = re.compile(r"[\w.-]*", re.ASCII).fullmatch
_UNMISTAKABLE = 6
"""The characters that a piece of an encoding needs, if it is not to turn up by chance."""
_BASE64_LINES = 64, 76


def _as_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="backslashreplace")


def _quote(text: str, safe: str) -> str:
    from urllib.parse import quote

    return quote(_as_bytes(text), safe)


def _swapping(swaps: dict[str, str]) -> _Escape:
    table = str.maketrans(swaps)
    return lambda text: text.translate(table)


_MARKUP = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_safe_in_html = _swapping({each: f"\\u{ord(each):04x}" for each in "<>&'"})
# These are also applied to each other's output, as when JSON is in a dict that is printed.
_WRAPPING: tuple[_Escape, ...] = (
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'"{text}')[2:-1],  # Beside a double quote, a single one is escaped.
    lambda text: repr(_as_bytes(text))[2:-1],
    lambda text: repr(b'"' + _as_bytes(text))[3:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: _quote(text, safe=""),
    lambda text: _quote(text, safe=" ").replace(" ", "+"),
)
_OTHERS: tuple[_Escape, ...] = (
    lambda text: ascii(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    lambda text: _quote(text, safe="/"),
    lambda text: _quote(text, safe="!#$%&'()*+,/:;=?@[]"),  # As a whole URL is.
    lambda text: _quote(text, safe="!$&'()*+,;="),  # As its user's part is.
    lambda text: re.sub(r"""([ !"#$&'()*,;<>?[\\\]^`{|}])""", r"\\\1", text),  # printf %q
    re.escape,
    _swapping(_MARKUP),
    _swapping(_MARKUP | {'"': "&quot;"}),
    _swapping(_MARKUP | {'"': "&quot;", "'": "&#x27;"}),  # html.escape
    _swapping(_MARKUP | {'"': "&#34;", "'": "&#39;"}),  # Jinja
    lambda text: _safe_in_html(json.dumps(text)[1:-1]),  # Jinja's tojson
    lambda text: _safe_in_html(json.dumps(text, ensure_ascii=False)[1:-1]),
    _swapping({"'": "'\"'\"'"}),  # shlex.quote
    _swapping({"'": "'\\''"}),  # set -x
    _swapping({"'": "''"}),  # SQL and YAML
    _swapping({'"': '""'}),  # CSV
)


def spellings_of(secret: str) -> set[str]:
    """All the forms to mask. Each line is one too, since a log is masked line by line."""
    found = {secret}
    if not _NEEDS_NO_ESCAPE(secret):
        texts = {secret, secret.strip()}
        found = {escape(text) for text in texts for escape in (*_WRAPPING, *_OTHERS)}
        wrapped = {escape(secret) for escape in _WRAPPING}
        twice = {escape(text) for text in wrapped for escape in _WRAPPING}
        escaped = [text for text in twice if "\\" in text]
        found |= twice | {escape(text) for text in escaped for escape in _WRAPPING[:2]}
        found |= texts | {line.strip() for line in secret.splitlines()}
    found.update(_encodings(_as_bytes(secret)))
    return {each for each in found if len(each.strip()) >= SHORTEST}


def _encodings(data: bytes) -> Iterator[str]:
    whole = b64encode(data).decode()
    pieces = [whole.rstrip("="), data.hex(), data.hex().upper()]
    for shift in range(3):  # Within a longer text, such as the `user:password` of basic auth.
        text = b64encode(bytes(shift) + data).decode()
        pieces.append(text[-(-shift * 4 // 3) : (shift + len(data)) * 4 // 3])
    for width in _BASE64_LINES if len(whole) > _BASE64_LINES[0] else ():
        certain = whole[: len(data) * 4 // 3]  # The rest depends on what follows it.
        pieces += (certain[start : start + width] for start in range(0, len(certain), width))
    for piece in (whole, *(each for each in pieces if len(each) >= _UNMISTAKABLE)):
        yield piece
        yield piece.replace("+", "-").replace("/", "_")

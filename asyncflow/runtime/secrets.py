"""Keeping secrets out of logs and error messages."""

import re
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from asyncflow.core.values import record_fields

MASK = "***"
_SHORTEST = 3  # Masking anything shorter would garble a log and give the secret away besides.
_SENSITIVE = re.compile(
    r"pass(word|wd|phrase)|secret|token|bearer|authorization|auth_header|keyfile_dict|\bdsn\b"
    r"|(api|access|private|service)_?key|service_account|connection_string",
    re.IGNORECASE,
)

Known = tuple[tuple[str, frozenset[str]], ...]
"""Secrets, each with the name of its source and the forms in which it may be written."""

# For the whole process, as a secret that is read while a file loads ends up in its tasks.
_known: Known = ()
_texts: tuple[str, ...] = ()
_by_source: dict[str, deque[frozenset[str]]] = {}
_VERSIONS = 8  # Of a token that is renewed again and again, only the latest are kept.
_lock = threading.Lock()


def is_sensitive(name: object) -> bool:
    return isinstance(name, str) and bool(_SENSITIVE.search(name))


def secrets_in(value: Any, sensitive: bool = False) -> list[str]:
    """The strings in `value` that lie under a key such as `password`. Each line counts too."""
    if isinstance(value, Mapping):
        return [s for k, v in value.items() for s in secrets_in(v, sensitive or is_sensitive(k))]
    if isinstance(value, list | tuple | set):
        return [secret for item in value for secret in secrets_in(item, sensitive)]
    if hasattr(type(value), "get_secret_value"):  # Pydantic's SecretStr.
        return secrets_in(value.get_secret_value(), True)
    if names := record_fields(value):
        return secrets_in({name: getattr(value, name) for name in names}, sensitive)
    if not sensitive or not isinstance(value, str):
        return []
    forms = {value, repr(value)[1:-1], *value.splitlines()}
    return [form for form in forms if len(form.strip()) >= _SHORTEST]


def mask_secret(secret: Any, name: str | None = None) -> None:
    """Hide `secret` in every log from now on. If a `name` is given, only if it is a secret's."""
    sensitive = is_sensitive(name) if name else not isinstance(secret, Mapping)
    if forms := frozenset(secrets_in(secret, sensitive)):
        learn([(name or "", forms)])


def learn(secrets: Iterable[tuple[str, frozenset[str]]]) -> None:
    global _known, _texts
    for name, forms in secrets:
        if forms not in _by_source.get(name, ()):
            with _lock:
                _by_source.setdefault(name, deque(maxlen=_VERSIONS if name else None)).append(forms)
                _known = tuple((key, each) for key, kept in _by_source.items() for each in kept)
                _texts = tuple({text for _, each in _known for text in each})


def known() -> Known:
    """The same object, until another secret is learnt."""
    return _known


def mask(text: str, more: Iterable[str] = ()) -> str:
    for secret in sorted((s for s in (*_texts, *more) if s in text), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def mask_data(data: Any, more: Iterable[str] = ()) -> Any:
    """The same for each string in JSON data."""
    if isinstance(data, dict):
        return {mask(key, more): mask_data(item, more) for key, item in data.items()}
    if isinstance(data, list):
        return [mask_data(item, more) for item in data]
    return mask(data, more) if isinstance(data, str) else data


def redact(value: Any) -> Any:
    """`value` for showing, without what lies under sensitive keys."""
    if isinstance(value, dict):
        return {key: MASK if is_sensitive(key) else redact(item) for key, item in value.items()}
    return [redact(item) for item in value] if isinstance(value, list) else value

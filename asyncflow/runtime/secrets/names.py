"""Which names are those of secrets, and finding the values under them."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import repeat
from typing import Any

from asyncflow.core.caches import cached_by_code
from asyncflow.core.values import ATOMS, fields_of, is_plain
from asyncflow.runtime.configuration import option

SHORTEST = 3  # Masking anything shorter would garble a log and give the secret away besides.
_SECRET_NUMBERS = range(10**5, 10**100)  # A smaller one is more likely a `max_tokens`.
# A name counts if it holds one of these, as in Airflow. They cover those of Airflow 2 and 3.
_USUAL = (
    "pass(word|wd|phrase)|secret|token|bearer|authorization|auth_header|keyfile_dict|dsn|webhook_url"
    "|(api|access|private|service)_?key|service_account|connection_string|prox(y|ies)"
)
_Test = Callable[[tuple[Any, ...]], list[str]]
"""Gives those of some names that are sensitive."""


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


@lru_cache(maxsize=1)
def _test_with(added: str) -> _Test:
    words = [_USUAL, *(_plain(each) for each in added.split(",") if each.strip())]
    pattern = re.compile("|".join(words))
    is_secret = lru_cache(maxsize=4096)(lambda name: bool(pattern.search(_plain(name))))

    def test(names: tuple[Any, ...]) -> list[str]:
        return [name for name in names if isinstance(name, str) and is_secret(name)]

    remembering = lru_cache(maxsize=256)(test)  # Rows and records repeat their names.
    return lambda names: (remembering if len(names) < 100 else test)(names)


def _test() -> _Test:
    return _test_with(option("core", "sensitive_var_conn_names") or "")


def is_sensitive(name: object) -> bool:
    return isinstance(name, str) and bool(_test()((name,)))


def secrets_in(value: Any, sensitive: bool = False) -> set[str]:
    """The strings and long numbers in `value` that lie under a key such as `password`."""
    found, seen, pending, test = set(), {}, [(value, sensitive)], None
    while pending:
        value, sensitive = pending.pop()
        if type(value) in ATOMS or isinstance(value, str | bytes):
            if sensitive and len((text := _text_of(value)).strip()) >= SHORTEST:
                found.add(text)
        elif (id(value), sensitive) not in seen:
            seen[id(value), sensitive] = value
            if (read := _reader_of(type(value))) is None:
                continue
            if type(parts := read(value)) is dict and parts:
                test = test or _test()
                if secret_names := test(tuple(parts)):
                    pending += ((parts[name], True) for name in secret_names)
                parts = parts.values()
            if sensitive or not ATOMS.issuperset(map(type, parts)):
                pending += zip(parts, repeat(sensitive))
    return found


def holds_secret_object(value: Any) -> bool:
    """Such as a `SecretStr`, at any depth."""
    pending, seen = [value], {}
    while pending:
        if hasattr(type(value := pending.pop()), "get_secret_value"):
            return True
        if type(value) not in ATOMS and id(value) not in seen and (read := _reader_of(type(value))):
            parts = seen[id(value)] = read(value)
            pending += parts.values() if type(parts) is dict else parts
    return False


def searchable_text(value: Any) -> str:
    """All in `value` that could be a secret, joined so that no match spans two strings."""
    return "\0".join(secrets_in(value, sensitive=True))


def _text_of(atom: Any) -> str:
    if isinstance(atom, bytes):
        return atom.decode(errors="surrogateescape")
    if isinstance(atom, str):
        return str.__str__(atom)
    return str(atom) if type(atom) is int and atom in _SECRET_NUMBERS else ""


@cached_by_code
def _reader_of(kind: type) -> Callable[[Any], Any] | None:
    """It gives a value's parts, in a dict if they have names."""
    if issubclass(kind, list | tuple | set | frozenset):
        return lambda items: items
    if hasattr(kind, "get_secret_value"):  # Pydantic's SecretStr.
        return lambda secret: {"secret": secret.get_secret_value()}
    if issubclass(kind, Mapping):
        return dict
    if hasattr(kind, "__pydantic_extra__"):
        return lambda model: vars(model) | (model.__pydantic_extra__ or {})
    return fields_of if is_plain(kind) else None

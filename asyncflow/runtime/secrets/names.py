"""Which names are those of secrets, and finding the values under them."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from asyncflow.core.values import ATOMS, record_fields
from asyncflow.runtime.configuration import option

SHORTEST = 3  # Masking anything shorter would garble a log and give the secret away besides.
_SECRET_NUMBERS = range(10**5, 10**100)  # A smaller one is more likely a `max_tokens`.
# A name counts if it holds one of these, as in Airflow. They cover those of Airflow 2 and 3.
_USUAL = (
    "pass(word|wd|phrase)|secret|token|bearer|authorization|auth_header|keyfile_dict|dsn|webhook_url"
    "|(api|access|private|service)_?key|service_account|connection_string|prox(y|ies)"
)


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name.strip().lower())


@lru_cache(maxsize=1)
def _test_with(added: str) -> Callable[[str], bool]:
    words = [_USUAL, *(_plain(each) for each in added.split(",") if each.strip())]
    pattern = re.compile("|".join(words))
    return lru_cache(maxsize=4096)(lambda name: bool(pattern.search(_plain(name))))


def _test() -> Callable[[str], bool]:
    return _test_with(option("core", "sensitive_var_conn_names") or "")


def is_sensitive(name: object) -> bool:
    return isinstance(name, str) and _test()(name)


def secrets_in(value: Any, sensitive: bool = False) -> set[str]:
    """The strings and long numbers in `value` that lie under a key such as `password`."""
    found, seen, pending, test = set(), {}, [(value, sensitive)], None
    while pending:
        value, sensitive = pending.pop()
        if sensitive and isinstance(value, bytes):
            value = value.decode(errors="surrogateescape")
        elif sensitive and type(value) is int and value in _SECRET_NUMBERS:
            value = str(value)
        if isinstance(value, str):
            if sensitive and len(value.strip()) >= SHORTEST:
                found.add(str.__str__(value))
        elif type(value) not in ATOMS and (id(value), sensitive) not in seen:
            seen[id(value), sensitive] = value
            if isinstance(value, list | tuple | set | frozenset):
                pending += ((item, sensitive) for item in value)
            elif hasattr(type(value), "get_secret_value"):  # Pydantic's SecretStr.
                pending.append((value.get_secret_value(), True))
            elif parts := _by_name(value):
                test = test or _test()
                pending += (
                    (part, sensitive or (isinstance(name, str) and test(name)))
                    for name, part in parts.items()
                )
    return found


def _by_name(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    fields = {name: getattr(value, name) for name in record_fields(value) or ()}
    return fields and fields | (getattr(value, "__pydantic_extra__", None) or {})

"""Keeping secrets out of logs and error messages."""

from collections.abc import Iterable, Mapping
from typing import Any

from asyncflow.core.copying import may_block_if_large
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.secrets.names import holds_secret_object
from asyncflow.runtime.secrets.names import is_sensitive as is_sensitive
from asyncflow.runtime.secrets.names import searchable_text as searchable_text
from asyncflow.runtime.secrets.names import secrets_in as secrets_in
from asyncflow.runtime.secrets.registry import SecretGroup, registry

MASK = "***"
_FEW = 8


def mask_secret(secret: Any, name: str | None = None) -> None:
    """Hide `secret` in every log. If a `name` is given, only if it is a secret's.

    In a task, that lasts for as long as its run does. Elsewhere it lasts for good.
    """
    sensitive = is_sensitive(name) if name else not isinstance(secret, Mapping)
    if texts := frozenset(secrets_in(secret, sensitive)):
        if backend := current_try.get():
            backend.name_secrets(texts)
        else:
            registry.add(SecretGroup(name or "", texts), None)


def mask_received(value: Any, has_model: bool) -> None:
    """The secrets of a signal or a message. In a plain dict, a name alone does not make one."""
    may_block_if_large(value)
    if has_model or holds_secret_object(value):
        mask_secret({"value": value})


def mask_store_secret(secret: Any) -> None:
    if texts := frozenset(secrets_in(secret, sensitive=True)):
        registry.add(SecretGroup("", texts), None)
        registry.of_stores |= texts


def mask_setting(source: str, texts: Iterable[str]) -> None:
    """Mask a Variable's or a Connection's secrets in all runs, as a module may keep them."""
    if texts := frozenset(texts):
        registry.add(SecretGroup(source, texts), None)


def mask(text: str, more: Iterable[str] = ()) -> str:
    """Replace every known secret with `***`. `more` are the spellings of a run's own secrets."""
    if not (more or registry.holders):
        return text
    found = [each for each in more if each in text]
    if registry.holders:
        found += registry.index.find(text)
    for secret in sorted(found, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def secrets_within(encoded: bytes) -> frozenset[str]:
    """The known secrets that occur in an encoded value."""
    # Nearly every engine on PostgreSQL has a password, so a few get a quicker search.
    if len(known := list(registry.holders)) > _FEW:
        return frozenset(registry.index.find(encoded.decode(errors="replace")))
    return frozenset(each for each in known if each.encode(errors="replace") in encoded)


def mask_data(data: Any, more: Iterable[str] = ()) -> Any:
    """Apply `mask` to each string and whole number in JSON data."""
    if isinstance(data, dict):
        return {mask(key, more): mask_data(item, more) for key, item in data.items()}
    if isinstance(data, list):
        return [mask_data(item, more) for item in data]
    if type(data) is int and mask(str(data), more) == MASK:
        return MASK
    return mask(data, more) if isinstance(data, str) else data


def redact(value: Any) -> Any:
    """`value` for showing, without what lies under sensitive keys."""
    if isinstance(value, dict):
        return {key: MASK if is_sensitive(key) else redact(item) for key, item in value.items()}
    return [redact(item) for item in value] if isinstance(value, list) else value

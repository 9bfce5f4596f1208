"""Showing a Variable or a Connection without its secrets, and keeping those through an edit."""

import json
from operator import ne
from typing import Any

from asyncflow.core.errors import AirflowNotFoundException
from asyncflow.engine.api.internals import Internals
from asyncflow.runtime.connections import FIELDS, Connection
from asyncflow.runtime.secrets import MASK, is_sensitive, mask, mask_data, redact
from asyncflow.store.store import Kind
from asyncflow.web.forms import FieldErrors

Fields = dict[str, Any]


def parsed(text: str) -> Any:
    """`None` unless it is a JSON object or list."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict | list) else None


def _shown(text: str) -> str:
    if (data := parsed(text)) is not None and (hidden := mask_data(redact(data))) != data:
        return json.dumps(hidden, ensure_ascii=False, indent=2)
    return mask(text)


def stored_fields(internals: Internals, kind: Kind, name: str) -> Fields | None:
    """With their secrets. A Variable has only a `value`."""
    store, text = internals.store, internals.vault.given(kind).get(name)
    entry = store.mirror.of_kind(kind).get(name) if store else None
    if text is None and entry is None:
        return None
    vault, about = internals.vault, {"description": entry.description if entry else None}
    if kind == "variable":
        return about | {"value": vault.own_variable(name) or ""}
    found = Connection.parse(name, vault.get_connection(name) or "")
    return about | {field: str(getattr(found, field) or "") for field in FIELDS}


def readable(internals: Internals, kind: Kind, name: str) -> Fields:
    if (fields := stored_fields(internals, kind, name)) is None:
        raise AirflowNotFoundException(f"There is no {kind} `{name}`.")
    return {field: text and _hidden(name, field, text) for field, text in fields.items()}


def _hidden(name: str, field: str, text: str) -> str:
    has_no_names = field == "extra" and parsed(text) is None
    is_secret = has_no_names or is_sensitive(name if field == "value" else field)
    return MASK if is_secret else _shown(text)


def _restored(new: Any, shown: Any, old: Any) -> Any:
    if new == shown:
        return old
    if all(isinstance(each, dict) for each in (new, shown, old)):
        return {key: _restored(item, shown.get(key), old.get(key)) for key, item in new.items()}
    are_lists = all(isinstance(each, list) and len(each) == len(new) for each in (new, shown, old))
    if are_lists and sum(map(ne, new, shown)) < 2:  # Otherwise it may have been reordered.
        return [*map(_restored, new, shown, old)]
    if MASK in json.dumps(new):
        raise ValueError
    return new


def with_secrets(name: str, field: str, new: str, old: str) -> str:
    """`new`, with each secret of `old` back where its mask still stands."""
    shown = old and _hidden(name, field, old)
    if shown == old or MASK not in new:
        return new
    if new.splitlines() == shown.splitlines():
        return old
    try:
        if None in (trees := [*map(parsed, (new, shown, old))]):
            raise ValueError
        return json.dumps(_restored(*trees), ensure_ascii=False)
    except ValueError:
        why = f"It is not clear which secret a {MASK} stands for. Leave it in place, or type it."
        raise FieldErrors({field if field == "value" else f"value.{field}": why}) from None

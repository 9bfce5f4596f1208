"""The data that a task emits, as events carry it."""

import json
from collections.abc import Iterable
from typing import Any

from asyncflow.core.errors import UnserializableValue
from asyncflow.core.values import to_json_data
from asyncflow.runtime.secrets import mask_data

LARGEST = 1_000_000


def as_json_data(data: Any, secrets: Iterable[str]) -> Any:
    """As masked JSON data, so that it reads back the same from a store and is safe to show."""
    text = json.dumps(to_json_data(data), ensure_ascii=False).encode("utf-8", "replace")
    if len(text) > LARGEST:
        raise UnserializableValue(f"An event carries up to {LARGEST:,} bytes, not {len(text):,}.")
    return mask_data(json.loads(text), secrets)

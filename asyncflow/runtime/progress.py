"""What a task emits, as its run's events carry it."""

import json
from collections.abc import Iterable
from typing import Any

from asyncflow.core.errors import UnserializableValue
from asyncflow.core.values import to_json_data
from asyncflow.runtime.secrets import mask_data

LARGEST_PROGRESS = 1_000_000


def as_progress(data: Any, secrets: Iterable[str]) -> Any:
    """JSON data without secrets, so that it is the same from a store and is fit for a client."""
    if data is None:
        raise UnserializableValue("ti.emit() needs something other than None.")
    text = json.dumps(to_json_data(data), ensure_ascii=False).encode("utf-8", "replace")
    if len(text) > LARGEST_PROGRESS:
        raise UnserializableValue(
            f"ti.emit() takes up to {LARGEST_PROGRESS:,} bytes at a time, not {len(text):,}."
        )
    return mask_data(json.loads(text), secrets)

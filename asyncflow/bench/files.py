"""Reading the JSON files that a user names."""

import json
from pathlib import Path
from typing import Any

from asyncflow.core.errors import ArgumentError

_MOST_BYTES = 200_000_000


def read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > _MOST_BYTES:
        raise ArgumentError(f"{path} is too large: it has over {_MOST_BYTES // 10**6} MB.")
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not valid JSON: {error}.") from None

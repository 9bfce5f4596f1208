"""Reading the files that Airflow's `variables`, `connections` and `pools export` write."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from asyncflow.core.errors import AsyncflowError
from asyncflow.runtime.connections import Connection
from asyncflow.store.store import Setting

T = TypeVar("T")
_CONNECTION_TEXTS = ("conn_type", "description", "host", "login", "password", "schema")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if found.setdefault(name, value) not in [value]:  # A NaN is only ever itself.
            raise ValueError(f"`{name}` is given twice")
    return found


def _json(data: bytes) -> Any:
    return json.loads(data, object_pairs_hook=_unique)


def _yaml(data: bytes) -> Any:
    import yaml

    try:
        return yaml.safe_load(data)
    except yaml.YAMLError as error:  # Its own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise ValueError(
            f"it is not valid YAML{f' at line {mark.line + 1}' if mark else ''}"
        ) from None


def _env_as_it_is(data: bytes) -> Any:
    """Airflow neither quotes nor escapes these values, so a dotenv parser would change some."""
    pairs = []
    for number, line in enumerate(data.splitlines(), 1):
        name, equals, value = line.decode("utf-8-sig").strip().partition("=")
        if name.startswith("#") or not (name or equals):
            continue
        if not equals:
            raise ValueError(f"line {number} is not NAME=VALUE")
        pairs.append((name.strip(), value.strip()))
    return _unique(pairs)


def _env(data: bytes) -> Any:
    """A URI has no spaces or quotes of its own."""
    return {
        name: value if value.startswith("{") else re.sub(r"\s+#.*", "", value).strip("'\"")
        for name, value in _env_as_it_is(data).items()
    }


def _read(
    path: Path, parse: Callable[[bytes], Any], convert: Callable[[str, Any], T]
) -> dict[str, T]:
    try:
        entries = parse(path.read_bytes())
        if not isinstance(entries, dict) or not all(
            isinstance(name, str) and name for name in entries
        ):
            raise ValueError("it must hold an object with an entry for each name")
        return {name: convert(name, value) for name, value in entries.items()}
    except (OSError, ValueError, RecursionError, AsyncflowError) as error:
        problem = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise AsyncflowError(
            f"{path} cannot be imported, and nothing has changed: {problem}."
        ) from None


def read_variables(path: Path) -> dict[str, Setting]:
    return _read(path, _json, _variable)


def _variable(name: str, value: Any) -> Setting:
    description = None
    if isinstance(value, dict) and value.keys() == {"value", "description"}:  # Airflow 3's form.
        value, description = value["value"], value["description"]
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return Setting(text, description and str(description))


def read_variable_file(path: Path) -> dict[str, Any]:
    """That of a secrets backend, which need not be JSON, and whose values keep their types."""
    return _read(path, _parser_for(path, _env_as_it_is), lambda name, value: value)


def read_connections(path: Path) -> dict[str, Setting]:
    return _read(path, _parser_for(path, _env), connection)


def _parser_for(path: Path, env: Callable[[bytes], Any]) -> Callable[[bytes], Any]:
    parsers = {"json": _json, "yaml": _yaml, "yml": _yaml, "env": env}
    if (parse := parsers.get(path.name.rpartition(".")[2].lower())) is None:
        raise AsyncflowError(
            f"{path} cannot be imported: its name must end in .json, .yaml or .env."
        )
    return parse


def connection(name: str, value: Any) -> Setting:
    """From a URI, a JSON text, or the fields."""
    if isinstance(value, dict):
        fields = {key: item for key, item in value.items() if item is not None}
        if extra := fields.pop("extra_dejson", None):
            fields["extra"] = extra
        for key in _CONNECTION_TEXTS:
            if not isinstance(fields.get(key, ""), str):
                raise AsyncflowError(f"The {key} of `{name}` must be text. Put it in quotes.")
        value = json.dumps(fields, default=str)
    if not isinstance(value, str) or not (value.lstrip().startswith("{") or "://" in value):
        raise AsyncflowError(f"The Connection `{name}` must be a URI or an object of its fields.")
    return Setting(value, Connection.parse(name, value).description)


def read_pools(path: Path) -> dict[str, Setting]:
    return _read(path, _json, _pool)


def _pool(name: str, value: Any) -> Setting:
    slots = value.get("slots") if isinstance(value, dict) else None
    if type(slots) is not int or slots < -1:
        raise ValueError(f"the pool `{name}` needs `slots`, a whole number from -1")
    return Setting(str(slots), value.get("description") and str(value["description"]))

"""Variables: named settings that DAG files, tasks and templates can read."""

import json
import os
from contextlib import suppress
from typing import Any

from asyncflow.core.errors import AirflowNotFoundException, AsyncflowError
from asyncflow.core.extensions import first_answer
from asyncflow.graph.params import NOTSET
from asyncflow.runtime.secrets import is_sensitive, mask_setting, secrets_in
from asyncflow.runtime.vault import CONNECTION_PREFIX, VARIABLE_PREFIX, current_vault


class VariableNotFound(AirflowNotFoundException, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes.


def mask_variable(key: str, text: Any) -> None:
    forms = [text, str(text)] if type(text) in (int, float) else [text]
    if isinstance(text, str) and text.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            forms.append(json.loads(text))
    mask_setting(f"variable {key}", secrets_in(forms, is_sensitive(key)))


def mask_environment() -> None:
    """Commands inherit the environment, so they can print secrets that no task has asked for."""
    for name, text in os.environ.items():
        if name.startswith(CONNECTION_PREFIX):
            from asyncflow.runtime.connections import Connection

            with suppress(AsyncflowError):
                Connection.parse(name, text)
        elif name.startswith(VARIABLE_PREFIX):
            mask_variable(name, text)


def _text_of(key: str) -> Any:
    """Only a secrets backend gives other values than text."""
    text = first_answer("variables", key)
    return current_vault().get_variable(key) if text is None else text


class Variable:
    """Named settings, from the environment, a secrets backend, the engine or its store."""

    @classmethod
    def get(cls, key: str, default: Any = NOTSET, deserialize_json: bool = False) -> Any:
        """Its value. If it has none: the default, or without one an error."""
        text = _text_of(key)
        if text is None:
            if default is NOTSET:
                raise VariableNotFound(
                    f"The Variable `{key}` does not exist. Set {VARIABLE_PREFIX}{key.upper()}, "
                    "use `asyncflow variables set`, or give a default."
                )
            return default
        mask_variable(key, text)
        try:
            return json.loads(text) if deserialize_json and isinstance(text, str) else text
        except json.JSONDecodeError as error:
            raise AsyncflowError(f"The Variable `{key}` is not valid JSON: {error}.") from None

    @classmethod
    def set(
        cls, key: str, value: Any, description: str | None = None, serialize_json: bool = False
    ) -> None:
        """With a store it lasts, and otherwise until the engine closes."""
        text = json.dumps(value, indent=2) if serialize_json else str(value)
        mask_variable(key, text)
        current_vault().set_variable(key, text)

    @classmethod
    def setdefault(
        cls, key: str, default: Any, description: str | None = None, deserialize_json: bool = False
    ) -> Any:
        if _text_of(key) is None:
            cls.set(key, default, description, serialize_json=deserialize_json)
            return default
        return cls.get(key, deserialize_json=deserialize_json)

    @classmethod
    def delete(cls, key: str) -> None:
        current_vault().delete_variable(key)


class VariableAccessor:
    """`var.value` and `var.json` in a template."""

    def __init__(self, deserialize_json: bool) -> None:
        self._json = deserialize_json

    def get(self, key: str, default: Any = NOTSET) -> Any:
        return Variable.get(key, default, self._json)

    def __getattr__(self, key: str) -> Any:
        if key.startswith("__") or key == "_json":
            raise AttributeError(key)
        return self.get(key)

    def __repr__(self) -> str:
        return "<Variables>"

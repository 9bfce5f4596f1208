"""A run's typed input: checking it against the DAG's model, and standing in for it in the graph."""

from __future__ import annotations

import typing
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any, NoReturn

import msgspec

from asyncflow.core.caches import cached_by_code
from asyncflow.core.copying import isolate, may_block_if_large
from asyncflow.core.errors import ArgumentError, InputError
from asyncflow.core.values import dataclass_fields, is_dataclass, record_fields, to_json_data
from asyncflow.core.wording import did_you_mean
from asyncflow.graph.placeholders import Placeholder


def input_model(model: Any) -> type:
    if not isinstance(model, type) or not (_is_pydantic(model) or is_dataclass(model)):
        raise TypeError("give a class: a dataclass or a Pydantic model.")
    return model


def _is_pydantic(model: Any) -> bool:
    return hasattr(model, "model_validate") or hasattr(model, "__fields_set__")


def _through_pydantic(model: Any, value: Any) -> Any:
    """Validate the value. Pydantic 1 and 2 have different names for the method."""
    return (getattr(model, "model_validate", None) or model.validate)(value)


def validated(model: Any, value: Any, what: str = "input") -> Any:
    """The run's own copy of `value`, which is an instance of `model` or a dict of its fields."""
    try:
        may_block_if_large(value)
        if _is_pydantic(model):
            return isolate(_through_pydantic(model, value))
        if isinstance(value, model):
            return _checked_within(isolate(value))
        if not isinstance(value, Mapping):
            raise TypeError(f"give one, or a dict of its fields, and not {type(value).__name__}")
        return model(**_converted(model, isolate(dict(value))))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The {what} is no valid {model.__name__}: {without_values(error)}."
        ) from None


def problems_by_field(model: Any, given: Mapping[str, Any]) -> dict[str, str]:
    """A message for each invalid field, so that a form can show them all at once."""
    if _is_pydantic(model):
        try:
            _through_pydantic(model, given)
        except (ValueError, TypeError) as error:
            found = error.errors() if hasattr(error, "errors") else ()
            return {str(each["loc"][0]): f"{each['msg']}." for each in found if each["loc"]}
        return {}
    problems = {
        each.name: "it needs a value."
        for each in dataclass_fields(model).values()
        if each.init and each.name not in given and each.default is each.default_factory
    }
    for name, value in given.items():
        try:
            _converted(model, {name: value})
        except (ValueError, TypeError) as error:
            problems[name] = str(error).removeprefix(f"`{name}`: ").rstrip(".") + "."
    return problems


def as_plain_data(value: Any, *, keeps_members: bool = False) -> Any:
    """Models as the dicts that they can be made from, for a process that has other classes."""

    def plain(value: Any) -> Any:
        if isinstance(value, Enum):
            return value if keeps_members else plain(value.value)
        if isinstance(value, Mapping):
            return {plain(key): plain(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        if is_dataclass(type(value)):
            given = (name for name, field in dataclass_fields(type(value)).items() if field.init)
            return {name: plain(getattr(value, name)) for name in given}
        if isinstance(value, type) or not _is_pydantic(value):
            return value
        if getattr(value, "__pydantic_root_model__", False):
            return plain(value.root)
        fields = getattr(type(value), "model_fields", None) or getattr(value, "__fields__", {})
        return {_alias_of(fields.get(name)) or name: plain(item) for name, item in value}

    may_block_if_large(value)
    return plain(value)


def _alias_of(field: Any) -> str | None:
    alias = getattr(field, "validation_alias", None) or getattr(field, "alias", None)
    return alias if isinstance(alias, str) else None


def schema_of(model: Any) -> dict[str, Any] | None:
    """As JSON Schema, for a process that lacks the class. `None` if it has none."""
    try:
        if _is_pydantic(model):
            schema = (getattr(model, "model_json_schema", None) or model.schema)()
        else:
            schema = msgspec.json.schema(model)
        found: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(schema))
    except Exception:  # Whatever its library raises for a type that JSON lacks.
        return None
    return found


def has_secret(schema: dict[str, Any] | None) -> bool:
    """Whether a value of that schema may hold a `SecretStr`, which a sender gives as plain text."""
    return b'"writeOnly":true' in msgspec.json.encode(schema)


def secret_fields(model: Any, given: Any) -> list[Any]:
    """What plain data has for the model's `SecretStr` fields, whether or not the rest fits."""
    schema = schema_of(model) or {}
    parts = schema, *schema.get("$defs", schema.get("definitions", {})).values()
    fields = (each for part in parts for each in part.get("properties", {}).items())
    names = {name for name, field in fields if has_secret(field)}
    found, pending = [], [given] if names else []
    while pending:
        if isinstance(value := pending.pop(), Mapping):
            found += [value[name] for name in names if name in value]
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
    return found


def refuse_by_schema(schema: dict[str, Any], value: Any, what: str) -> None:
    from jsonschema import Draft202012Validator

    if record_fields(value) is not None:  # The schema may use aliases for its fields.
        return
    for error in Draft202012Validator(schema).iter_errors(to_json_data(value)):
        where = f"`{'.'.join(map(str, error.path))}`" if error.path else "it"
        lack = f"does not fit {error.validator}: {error.validator_value}"
        why = error.message if error.validator == "required" else f"{where} {lack}"
        raise InputError(f"The {what} is not of its type: {why}.")


def without_values(error: Any) -> str:
    """Its message, without the values that Pydantic quotes, which may be secrets."""
    if not hasattr(error, "errors"):
        return str(error).rstrip(".")
    return "; ".join(
        f"`{'.'.join(map(str, each['loc']))}`: {each['msg']}" if each["loc"] else each["msg"]
        for each in error.errors()[:5]
    )


@cached_by_code
def _hints(model: type) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(model, include_extras=True)
    except NameError as error:
        raise TypeError(f"its annotations cannot be read, as {error}") from None
    return {name: hints[name] for name in dataclass_fields(model)}


def _converted(model: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    hints, converted = _hints(model), {}
    for name, value in fields.items():
        if name not in hints:
            raise TypeError(f"it has no field `{name}`.{did_you_mean(name, hints)}")
        _checked_within(value)
        try:
            converted[name] = _convert(value, hints[name])
        except msgspec.ValidationError as error:
            raise TypeError(f"`{name}`: {error}") from None
        except TypeError:  # A type that msgspec cannot check, such as a union of dataclasses.
            if isinstance(value, Mapping):
                raise TypeError(f"`{name}` must be given as an object, not as a dict") from None
            converted[name] = value
    return converted


def _convert(value: Any, hint: Any) -> Any:
    """msgspec takes the value of an enum's member, and may refuse the member itself."""
    try:
        return msgspec.convert(value, hint, dec_hook=_other)
    except msgspec.ValidationError:
        given: set[Enum] = set()
        plain = _without_members(value, given)
        if not given:
            raise
    made: set[Enum] = set()
    _without_members(converted := msgspec.convert(plain, hint, dec_hook=_other), made)
    if others := given - made:
        raise msgspec.ValidationError(f"it takes no `{type(others.pop()).__name__}`")
    return converted


def _without_members(value: Any, found: set[Enum]) -> Any:
    if isinstance(value, Enum):
        found.add(value)
        return value.value
    if type(value) is dict:
        return {_without_members(k, found): _without_members(v, found) for k, v in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(_without_members(each, found) for each in value)
    return value


def _other(kind: Any, value: Any) -> Any:
    return _through_pydantic(kind, value) if _is_pydantic(kind) else value


def _checked_within(value: Any) -> Any:
    """Check the fields of dataclasses in place, without running `__post_init__` again."""
    if is_dataclass(type(value)):
        fields = {
            name: getattr(value, name) for name in _hints(type(value)) if hasattr(value, name)
        }
        for name, converted in _converted(type(value), fields).items():
            object.__setattr__(value, name, converted)
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _checked_within(item)
    return value


def _field_names(model: Any) -> Iterable[str]:
    marks = "model_fields", "__dataclass_fields__", "__fields__"
    fields = next(getattr(model, mark) for mark in marks if hasattr(model, mark))
    return [*fields, *getattr(model, "model_computed_fields", ())]


class RunInput(Placeholder):
    """`dag.input`, or one of its fields, as an argument for a task or as a list to map over."""

    def __init__(self, model: type, path: tuple[str, ...] = ()) -> None:
        self._model = model
        self._path = path

    def __getattr__(self, name: str) -> RunInput:
        if name.startswith("_") or name == "template_fields":
            raise AttributeError(name)
        known = _field_names(self._model)
        if not self._path and name not in known and not hasattr(self._model, name):
            raise ArgumentError(
                f"{self._model.__name__} has no field `{name}`.{did_you_mean(name, known)}"
            )
        return RunInput(self._model, (*self._path, name))

    def _within(self, whole: Any) -> Any:
        for name in self._path:
            whole = getattr(whole, name)
        return whole

    def resolve(self, context: Mapping[str, Any]) -> Any:
        """Only its own part is copied, however large the whole is."""
        return isolate(self._within(context.backend.run.input))  # type: ignore[attr-defined]

    def __str__(self) -> NoReturn:
        raise ArgumentError(
            f"{self!r} has no value until the DAG runs, so it cannot be formatted into a string. "
            "Pass it to a task as an argument of its own, or to a command through `env`."
        )

    def __repr__(self) -> str:
        return ".".join(("dag.input", *self._path))

"""The forms of Pydantic's models and dataclasses, in its versions 1 and 2.

A value is stored with its class's stamp. While that is the same, the value is put together again
as it was, and no validator runs. Otherwise it goes through the class's validation.
"""

from __future__ import annotations

import json
import operator
from collections.abc import Collection, Iterable
from functools import cached_property, reduce
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin

from asyncflow.core.copying import isolate
from asyncflow.core.errors import UndecodableValue
from asyncflow.core.values import fields_of, filled, same_data
from asyncflow.core.wording import listing
from asyncflow.store.codec import classes, records
from asyncflow.store.codec.form import CanPack, Form, always, refusal
from asyncflow.store.codec.stamps import Stamp, functions_in

_CHECKING = ("strict", "extra", "use_enum_values", "allow_inf_nan", "str_", "anystr_", "val_")
"""How the settings that bear on validation begin."""


class _Stored(NamedTuple):
    """The first three are all that format 1 has. Those at the end that are `None` are left out."""

    fields: Any
    """By name. Or the model's own JSON, if one of them has no form."""
    given: list[str] | None = None
    """The fields that were set, unless all were."""
    private: dict[str, Any] | None = None
    stamp: int | None = None
    extra: dict[str, Any] | None = None
    arguments: list[Any] | None = None
    """A generic model's type arguments, in case the reader has yet to make that class."""
    remade: list[str] | None = None
    """The private attributes that have no form, and that the model makes for itself."""


class _Model:
    """A subclass of version 2's `BaseModel`."""

    def __init__(self, kind: Any) -> None:
        self.kind = kind

    @cached_property
    def fields(self) -> dict[str, Any]:
        return dict(getattr(self.kind, "__pydantic_fields__", None) or self.kind.model_fields)

    @cached_property
    def stamp(self) -> Stamp:
        kind = self.kind
        config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
        fields = (
            (name, field.annotation, field.metadata, field.validation_alias)
            for name, field in self.fields.items()
        )
        settings = (each for each in config.items() if each[0].startswith(_CHECKING))
        validators = functions_in(dict(kind.__pydantic_core_schema__))
        return Stamp.of([*fields, *settings], [*validators, *self._hooks()])

    def _hooks(self) -> list[Any]:
        """They may change its fields as a validator does."""
        names = "__init__", "model_post_init", "__post_init__"
        return [getattr(self.kind, name, None) for name in names]

    @cached_property
    def number(self) -> int:
        return self.stamp.as_number()

    @cached_property
    def arguments(self) -> list[Any] | None:
        arguments = getattr(self.kind, "__pydantic_generic_metadata__", {}).get("args")
        return [*map(_type_data, arguments)] if arguments else None

    def state_of(self, model: Any) -> tuple[Collection[str], dict[str, Any] | None, Any]:
        """The fields that were set, its private attributes, and its extra fields."""
        return model.__pydantic_fields_set__, model.__pydantic_private__, model.__pydantic_extra__

    def build(self, fields: Any, given: set[str], private: Any, extra: Any) -> Any:
        state = {"__dict__": fields, "__pydantic_fields_set__": given}
        if not getattr(self.kind, "__pydantic_root_model__", False):
            allows_extra = self.kind.model_config.get("extra") == "allow"
            state["__pydantic_extra__"] = extra or ({} if allows_extra else None)
        return filled(object.__new__(self.kind), state | {"__pydantic_private__": private})

    def validate(self, fields: dict[str, Any]) -> Any:
        is_root = getattr(self.kind, "__pydantic_root_model__", False)
        has_aliases = any(field.validation_alias for field in self.fields.values())
        return self.kind.__pydantic_validator__.validate_python(
            fields["root"] if is_root else fields, **({"by_name": True} if has_aliases else {})
        )

    def as_json(self, model: Any) -> str:
        return str(model.model_dump_json(by_alias=True, round_trip=True))

    def from_json(self, text: str) -> Any:
        return self.kind.model_validate_json(text)

    # The rest is the same for every kind.

    def values_of(self, model: Any) -> dict[str, Any]:
        """Its `__dict__` may hold more, such as a `cached_property`."""
        values: dict[str, Any] = vars(model)
        if values.keys() <= self.fields.keys():
            return values
        return {name: value for name, value in values.items() if name in self.fields}

    def to_data(self, model: Any) -> list[Any]:
        """A `_Stored`."""
        fields, (given, private, extra) = self.values_of(model), self.state_of(model)
        data = [fields, None if fields.keys() == given else sorted(given), private, self.number]
        return data if extra is None is self.arguments else _trimmed([*data, extra, self.arguments])

    def fallback(self, model: Any, can_pack: CanPack) -> list[Any]:
        stored = _Stored(*self.to_data(model))
        if remade := [
            name for name, value in (stored.private or {}).items() if not can_pack(value)
        ]:
            private, fresh = dict(stored.private or {}), self._fresh_private(stored.fields)
            for name in remade:
                if type(value := private.pop(name)) is not type(fresh.get(name)):
                    raise refusal(value)
            stored = stored._replace(private=private, remade=remade)
        if odd := [value for value in stored.fields.values() if not can_pack(value)]:
            try:
                text = self.as_json(model)
                is_exact = same_data(self.values_of(self.from_json(text)), stored.fields)
            except (ValueError, TypeError):
                is_exact = False
            if not is_exact:
                raise refusal(odd[0])
            stored = stored._replace(fields=text, extra=None)
        return _trimmed(stored)

    def _fresh_private(self, fields: dict[str, Any]) -> dict[str, Any]:
        construct = getattr(self.kind, "model_construct", None) or self.kind.construct
        return self.state_of(construct(**isolate(fields)))[1] or {}

    def from_data(self, data: Any) -> Any:
        stored = _Stored(data) if isinstance(data, str) else _Stored(*data)
        fields, private, extra = stored.fields, stored.private, stored.extra
        if isinstance(fields, str):
            model = self.from_json(fields)
            if stored.stamp != self.number:
                self._refuse_if_renamed(self._names_in(fields), model)
            return self._finish(model, stored)
        if stored.stamp is None and not self.stamp.validators:  # Validating it twice does no harm.
            is_same = False
        elif stored.stamp is None:  # Format 1 tells of a change only by the fields' names.
            extra = {name: fields[name] for name in fields.keys() - self.fields.keys()}
            is_same = fields.keys() >= self.fields.keys() and (
                not extra or self.kind.model_config.get("extra") == "allow"
            )
            fields = {name: fields[name] for name in self.fields} if is_same else fields
        else:
            is_same = stored.stamp == self.number
        if not is_same:
            return self._finish(self._migrated(stored), stored)
        if stored.remade or (
            private is None and getattr(self.kind, "__private_attributes__", None)
        ):
            private = self._fresh_private(fields) | (private or {})
        return self.build(
            fields, set(fields if stored.given is None else stored.given), private, extra
        )

    def _finish(self, model: Any, stored: _Stored) -> Any:
        """Restore what validation loses: which fields were set, and the private attributes."""
        given, private, extra = self.state_of(model)
        if stored.given is not None:
            is_json = isinstance(stored.fields, str)
            known = self._names_in(stored.fields) if is_json else stored.fields
            given = {name for name in given if name in stored.given or name not in known}
        if private is not None:
            declared = getattr(self.kind, "__private_attributes__", ())
            private |= {k: v for k, v in (stored.private or {}).items() if k in declared}
        return self.build(self.values_of(model), set(given), private, extra)

    def _names_in(self, text: str) -> set[str]:
        data, names = json.loads(text), {f.alias or name: name for name, f in self.fields.items()}
        is_root = getattr(self.kind, "__pydantic_root_model__", False)
        return {"root"} if is_root else {names.get(key, key) for key in data}

    def _migrated(self, stored: _Stored) -> Any:
        def is_default(name: str) -> bool:
            """Pydantic does not validate defaults, and one like `count: int = None` would fail."""
            is_set = stored.given is None or name in stored.given or name not in self.fields
            return not is_set and same_data(old[name], self.fields[name].default)

        old = stored.fields
        given = {name: value for name, value in old.items() if not is_default(name)}
        model = self.validate(isolate((stored.extra or {}) | given))
        self._refuse_if_renamed(old, model)
        before, new = Stamp.read(stored.stamp) if stored.stamp else None, self.values_of(model)
        altered = [name for name in old.keys() & new.keys() if not same_data(old[name], new[name])]
        if not (altered and self.stamp.validators) or (before and not before.validators):
            return model
        # A validator that changes its own output again, such as euros to cents, has now run twice.
        for name in self._unsteady(new, altered):
            is_as_before = before and before.validators == self.stamp.validators
            if not (is_as_before and type(old[name]) is type(new[name])):
                raise UndecodableValue(f"validating it again would change `{name}` a second time")
            object.__setattr__(model, name, old[name])
        return model

    def _unsteady(self, values: dict[str, Any], names: list[str]) -> list[str]:
        valid = {k: v for k, v in values.items() if not same_data(v, self.fields[k].default)}
        try:
            again = self.values_of(self.validate(isolate(valid)))
        except Exception:  # Whatever a validator raises.
            return names
        return [name for name in names if not same_data(values[name], again[name])]

    def _set_in(self, model: Any) -> Collection[str]:
        return self.state_of(model)[0]

    def _refuse_if_renamed(self, old: Collection[str], model: Any) -> None:
        """A field that is gone, beside a new one that has its default, may be the same field."""
        gone, new = {*old} - self.fields.keys(), self.fields.keys() - {*old}
        defaulted = new.difference(self._set_in(model))
        if defaulted and len(gone) > len(new - defaulted):
            raise UndecodableValue(
                f"it has {listing(sorted(gone))}, which the model lacks, and "
                f"{listing(sorted(defaulted))} would get a default; set that in a validator"
            )


class _OldModel(_Model):
    """A subclass of version 1's `BaseModel`."""

    @cached_property
    def fields(self) -> dict[str, Any]:
        return dict(self.kind.__fields__)

    @cached_property
    def stamp(self) -> Stamp:
        kind, fields = self.kind, self.fields.values()
        validators = [
            *(each.func for field in fields for each in field.class_validators.values()),
            *kind.__pre_root_validators__,
            *(function for _, function in kind.__post_root_validators__),
            *self._hooks(),
        ]
        shapes = ((f.name, f.alias, f.annotation, f.field_info.get_constraints()) for f in fields)
        return Stamp.of([(*shape[:3], sorted(shape[3])) for shape in shapes], validators)

    def state_of(self, model: Any) -> tuple[Collection[str], dict[str, Any] | None, Any]:
        private = model.__getstate__()["__private_attribute_values__"]
        extra = {name: value for name, value in vars(model).items() if name not in self.fields}
        return model.__fields_set__, private, extra or None

    def build(self, fields: Any, given: set[str], private: Any, extra: Any) -> Any:
        state = {"__dict__": fields | (extra or {}), "__fields_set__": given}
        return filled(object.__new__(self.kind), state | (private or {}))

    def validate(self, fields: dict[str, Any]) -> Any:
        aliases = {name: field.alias for name, field in self.fields.items()}
        return self.kind(**{aliases.get(name, name): value for name, value in fields.items()})

    def as_json(self, model: Any) -> str:
        return str(model.json(by_alias=True))

    def from_json(self, text: str) -> Any:
        return self.kind.parse_raw(text)


class _Dataclass(_Model):
    """A Pydantic 2 dataclass. Its attributes that are not fields count as private ones."""

    def values_of(self, model: Any) -> dict[str, Any]:
        return fields_of(model)

    def state_of(self, model: Any) -> tuple[Collection[str], dict[str, Any] | None, Any]:
        fields, others = records.record_data(model)
        return fields.keys(), others, None

    def build(self, fields: Any, given: set[str], private: Any, extra: Any) -> Any:
        return filled(object.__new__(self.kind), fields | (private or {}))

    def as_json(self, model: Any) -> str:
        return bytes(self.kind.__pydantic_serializer__.to_json(model, by_alias=True)).decode()

    def from_json(self, text: str) -> Any:
        return self.kind.__pydantic_validator__.validate_json(text)

    def _fresh_private(self, fields: dict[str, Any]) -> dict[str, Any]:
        return self.state_of(self.validate(isolate(fields)))[1] or {}

    def from_data(self, data: Any) -> Any:
        if len(data) == 2:  # Format 1 has its fields and its other attributes.
            fields, others = data
            is_same = others is not None and fields.keys() == self.fields.keys()
            data = [fields, None, others, self.number if is_same else 0]
        return super().from_data(data)

    def _set_in(self, model: Any) -> Collection[str]:
        """A dataclass does not record which fields were set, so defaults count as not set."""
        return [
            name
            for name, field in self.fields.items()
            if not (field.default_factory or same_data(getattr(model, name, None), field.default))
        ]


def _trimmed(stored: Iterable[Any]) -> list[Any]:
    data = list(stored)
    while data[-1] is None:
        data.pop()
    return data


def form_of(kind: Any) -> Form | None:
    model: _Model
    if hasattr(kind, "model_construct") and hasattr(kind, "__pydantic_validator__"):
        model = _Model(kind)
    elif "__pydantic_validator__" in vars(kind) and hasattr(kind, "__dataclass_fields__"):
        model = _Dataclass(kind)
    elif hasattr(kind, "__fields_set__") and hasattr(kind, "__post_root_validators__"):
        model = _OldModel(kind)
    else:
        return None
    return Form(model.to_data, model.from_data, 2, is_exact=always, fallback=model.fallback)


def generic_form(tag: str, find: classes.Finder) -> Form | None:
    """For one such as `Page[Item]`, which this process has yet to make."""
    origin: Any = find(tag.partition("[")[0]) if tag.endswith("]") else None

    def from_data(data: Any) -> Any:
        arguments = (isinstance(data, list) and _Stored(*data).arguments) or ()
        kind = origin[(*(_type_of(each, find) for each in arguments),)] if arguments else origin
        classes.note(tag, kind)
        return _Model(kind).from_data(data)

    return Form(list, from_data) if hasattr(origin, "model_construct") else None


def _type_data(hint: Any) -> list[Any]:
    """A class's tag, or "|" for a union, and then its arguments. Any other hint is empty."""
    generic = getattr(hint, "__pydantic_generic_metadata__", {})
    origin = generic.get("origin") or get_origin(hint) or hint
    arguments = map(_type_data, generic.get("args") or get_args(hint))
    if origin in (Union, UnionType):
        return ["|", *arguments]
    return [classes.tag_of(origin), *arguments] if isinstance(origin, type) else []


def _type_of(data: list[Any], find: classes.Finder) -> Any:
    if not data:
        return Any
    tag, arguments = data[0], [_type_of(each, find) for each in data[1:]]
    if tag == "|":
        return reduce(operator.or_, arguments)
    kind: Any = type(None) if tag == "builtins:NoneType" else find(tag)
    if kind is None:
        raise UndecodableValue(f"its class `{tag}` is not imported")
    return kind[(*arguments,)] if arguments else kind

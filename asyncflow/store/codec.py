"""Values as bytes, with their types.

The format is MessagePack. What that lacks is the extension type 1, holding a tag and plain data.
Decoding imports nothing and calls no stored name: a class must already be loaded, and be of a
kind that is listed here.
"""

from __future__ import annotations

import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from enum import Enum
from functools import partial
from io import BytesIO
from pathlib import PosixPath, PurePosixPath
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from msgspec import Struct, msgpack

from asyncflow.core.errors import UndecodableValue, UnserializableValue
from asyncflow.core.values import Undecodable, record_fields
from asyncflow.core.wording import describe

T = TypeVar("T")
LARGEST_VALUE = 100_000_000
"""Bytes, once encoded."""
_TAGGED = 1
_PLAIN = frozenset({type(None), bool, float, bytes})
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, str)}


class _Form(NamedTuple):
    to_data: Callable[[Any], Any]
    from_data: Callable[[Any], Any]


def name_of(kind: type) -> str:
    # A DAG file's module is named after its path, which a deploy may change.
    return f"{_module_name(kind.__module__)}:{kind.__qualname__}"


def _module_name(name: str) -> str:
    if not name.startswith("dag_file_"):  # Each module's name comes here for each value read.
        return name
    return re.sub(r"^dag_file_[0-9a-f]{8}_", "dag_file_", name)


def _pendulum() -> Any:
    import pendulum

    return pendulum


def _storage_path(data: Any) -> Any:
    from asyncflow.runtime.object_storage import ObjectStoragePath

    return ObjectStoragePath.deserialize(data)


def _zone_data(zone: tzinfo | None, moment: datetime | None = None) -> Any:
    if zone is None or type(zone).__module__ in ("datetime", "zoneinfo", "pendulum.tz.timezone"):
        return zone
    name = getattr(zone, "zone", None)  # As pytz has it.
    return _zone(name) if name else timezone(zone.utcoffset(moment) or timedelta())


def _zone(key: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(key)


def _time_data(value: Any) -> list[Any]:
    zone = _zone_data(value.tzinfo, value if isinstance(value, datetime) else None)
    return [value.hour, value.minute, value.second, value.microsecond, zone, value.fold]


def _date_data(value: Any) -> list[Any]:
    return [value.year, value.month, value.day]


def _datetime_data(value: Any) -> list[Any]:
    return _date_data(value) + _time_data(value)


def _delta_data(value: timedelta) -> list[int]:
    return [
        timedelta.days.__get__(value),
        timedelta.seconds.__get__(value),
        timedelta.microseconds.__get__(value),
    ]


def _duration_data(value: Any) -> dict[str, int]:
    rest = {"days": value.weeks * 7 + value.remaining_days, "seconds": value.seconds}
    return {
        "years": value.years,
        "months": value.months,
        **rest,
        "microseconds": value.microseconds,
    }


def _defaultdict_data(value: defaultdict[Any, Any]) -> list[Any]:
    factory: Any = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise _refusal(value)
    return [factory and factory.__name__, dict(value)]


def _with_fold(make: Callable[[], Any]) -> Callable[[Any], Any]:
    return lambda data: make()(*data[:-1], fold=data[-1])


_FORMS: dict[str, _Form] = {
    **{name_of(kind): _Form(list, kind) for kind in (tuple, set, frozenset)},
    **{
        name_of(kind): _Form(str, kind)
        for kind in (Decimal, UUID, complex, PosixPath, PurePosixPath)
    },
    **{name_of(kind): _Form(dict, kind) for kind in (Counter, OrderedDict)},
    "builtins:dict": _Form(lambda value: [[*pair] for pair in value.items()], dict),
    "builtins:int": _Form(hex, lambda text: int(text, 16)),
    "builtins:str": _Form(
        lambda text: text.encode("utf-8", "surrogatepass"),
        lambda data: data.decode("utf-8", "surrogatepass"),
    ),
    "builtins:bytearray": _Form(bytes, bytearray),
    "builtins:range": _Form(
        lambda value: [value.start, value.stop, value.step], lambda data: range(*data)
    ),
    "collections:deque": _Form(
        lambda value: [list(value), value.maxlen], lambda data: deque(*data)
    ),
    "collections:defaultdict": _Form(
        _defaultdict_data, lambda data: defaultdict(_FACTORIES.get(data[0]), data[1])
    ),
    "asyncflow.runtime.object_storage:ObjectStoragePath": _Form(
        lambda path: path.serialize(), _storage_path
    ),
    "types:SimpleNamespace": _Form(vars, lambda data: SimpleNamespace(**data)),
    "datetime:date": _Form(_date_data, lambda data: date(*data)),
    "datetime:time": _Form(_time_data, _with_fold(lambda: time)),
    "datetime:datetime": _Form(_datetime_data, _with_fold(lambda: datetime)),
    "datetime:timedelta": _Form(_delta_data, lambda data: timedelta(*data)),
    "datetime:timezone": _Form(lambda zone: zone.utcoffset(None), timezone),
    "zoneinfo:ZoneInfo": _Form(lambda zone: zone.key, _zone),
    "pendulum.date:Date": _Form(_date_data, lambda data: _pendulum().Date(*data)),
    "pendulum.time:Time": _Form(_time_data, _with_fold(lambda: _pendulum().Time)),
    "pendulum.datetime:DateTime": _Form(_datetime_data, _with_fold(lambda: _pendulum().DateTime)),
    "pendulum.duration:Duration": _Form(_duration_data, lambda data: _pendulum().duration(**data)),
    "pendulum.interval:Interval": _Form(
        lambda span: [span.start, span.end], lambda data: _pendulum().Interval(*data)
    ),
    "pendulum.tz.timezone:Timezone": _Form(
        lambda zone: zone.name, lambda name: _pendulum().timezone(name)
    ),
    "pendulum.tz.timezone:FixedTimezone": _Form(
        lambda zone: zone.offset, lambda offset: _pendulum().timezone(offset)
    ),
}
# Python 3.13 has these in a submodule. Their tags stay as they are.
_TAGS: dict[type, str] = {PosixPath: "pathlib:PosixPath", PurePosixPath: "pathlib:PurePosixPath"}
_FORMS |= {tag: _FORMS.pop(name_of(kind)) for kind, tag in _TAGS.items()}
_may_hold_secrets = ContextVar("asyncflow.sealing", default=False)
_classes_met: dict[str, type] = {}
"""The latest of each name, which stands in while its module is being imported anew."""


def register_type(
    kind: type[T],
    to_data: Callable[[T], Any],
    from_data: Callable[[Any], T],
    name: str | None = None,
) -> None:
    """Let a store keep values of one more class, as any data that it can already keep.

    `name` is what the store knows the class by. Give one if the class may be moved or renamed.
    """
    tag = _TAGS[kind] = name or name_of(kind)
    _FORMS[tag] = _Form(to_data, from_data)


def encode(value: Any, *, will_be_sealed: bool = False) -> bytes:
    token = _may_hold_secrets.set(True) if will_be_sealed else None
    try:
        data = msgpack.encode(_packed(value))
    except RecursionError:
        raise UnserializableValue("A value that contains itself cannot be stored.") from None
    finally:
        if token:
            _may_hold_secrets.reset(token)
    if len(data) > LARGEST_VALUE:
        raise UnserializableValue(
            f"The value takes {len(data):,} bytes, and a store keeps up to {LARGEST_VALUE:,}. "
            "Put it in a file or a database, and pass on where it is."
        )
    return data


def _packed(value: Any) -> Any:
    kind = type(value)
    if (
        kind in _PLAIN
        or (kind is int and -(2**63) <= value < 2**64)
        or (kind is str and _is_unicode(value))
    ):
        return value
    if kind is list:
        return [_packed(item) for item in value]
    if kind is dict and all(type(key) is str and _is_unicode(key) for key in value):
        return {key: _packed(item) for key, item in value.items()}
    tag = _TAGS.get(kind) or name_of(kind)
    form = _FORMS.get(tag) or _form_of_class(kind)
    if form is None or (hasattr(kind, "get_secret_value") and not _may_hold_secrets.get()):
        raise _refusal(value)
    _classes_met[tag] = kind
    return msgpack.Ext(_TAGGED, msgpack.encode([tag, _packed(form.to_data(value))]))


def _is_unicode(text: str) -> bool:
    return text.isascii() or not re.search("[\ud800-\udfff]", text)


def _refusal(value: Any) -> UnserializableValue:
    return UnserializableValue(
        f"A store cannot keep a value of the type `{type(value).__qualname__}`. Use plain data, a "
        "dataclass or a Pydantic model, or call asyncflow.register_type."
    )


def _form_of_class(kind: Any) -> _Form | None:
    if hasattr(kind, "get_secret_value"):
        return _Form(kind.get_secret_value, kind)
    if issubclass(kind, Enum):
        return _Form(lambda member: member.value, kind)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _Form(lambda value: value._asdict(), lambda data: kind(**data))
    if hasattr(kind, "serialize") and hasattr(kind, "deserialize"):  # Airflow's convention.
        return _Form(
            lambda v: [v.serialize(), getattr(kind, "__version__", 0)],
            lambda data: kind.deserialize(*data),
        )
    if hasattr(kind, "__pydantic_fields__") and hasattr(kind, "model_construct"):
        return _Form(_model_data, lambda data: _model(kind, data))
    if issubclass(kind, Struct):
        return _Form(_fields, lambda data: kind(**data))
    if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__attrs_attrs__"):
        return _Form(_record_data, lambda data: _record(kind, *data))
    if kind.__module__.startswith("pandas") and kind.__name__ == "DataFrame":
        return _Form(
            kind.to_parquet, lambda data: sys.modules["pandas"].read_parquet(BytesIO(data))
        )
    if kind.__module__.startswith("pandas") and kind.__name__ == "Timestamp":
        return _Form(
            lambda at: [at.value, _zone_data(at.tzinfo, at)], lambda data: kind(data[0], tz=data[1])
        )
    if kind.__module__ == "numpy" and hasattr(kind, "item") and not hasattr(kind, "__len__"):
        return _Form(lambda number: number.item(), kind)
    return None


def _fields(record: Any) -> dict[str, Any]:
    return {name: getattr(record, name) for name in record_fields(record) or ()}


def _record_data(record: Any) -> list[Any]:
    """Its fields, and its other attributes or `None` if only `__init__` can make those again."""
    fields = _fields(record)
    others = {
        name: value for name, value in getattr(record, "__dict__", {}).items() if name not in fields
    }
    try:
        _packed(others)
    except UnserializableValue:
        return [fields, None]
    return [fields, others]


def _record(kind: Any, data: dict[str, Any], others: dict[str, Any] | None) -> Any:
    """Its `__init__` has run once, and does not run again unless its fields have changed."""
    record = object.__new__(kind)
    attributes = getattr(kind, "__attrs_attrs__", ())
    names = [field.name for field in attributes] or [
        name
        for name, field in kind.__dataclass_fields__.items()
        if field._field_type.name == "_FIELD"
    ]
    if others is None or data.keys() != set(names):
        return kind(**data)
    for name, value in (data | others).items():
        object.__setattr__(record, name, value)
    return record


def _model_data(model: Any) -> Any:
    try:
        _packed(fields := dict(model))
    except UnserializableValue:  # A field such as a URL.
        text = model.model_dump_json(by_alias=True, round_trip=True)
        if type(model).model_validate_json(text) != model:
            raise
        return text
    return [fields, sorted(model.model_fields_set), model.__pydantic_private__]


def _model(kind: Any, data: Any) -> Any:
    if isinstance(data, str):
        return kind.model_validate_json(data)
    fields, given, private = data
    if missing := [
        name
        for name, field in kind.model_fields.items()
        if field.is_required() and name not in fields
    ]:
        raise TypeError(f"the stored value lacks the field {missing[0]!r}")
    model = kind.model_construct(set(given), **fields)
    if private and model.__pydantic_private__ is not None:
        model.__pydantic_private__.update(private)
    return model


def decode_as_encoded(data: bytes) -> Any:
    """With the very classes that it has just been encoded from, though their file was reloaded."""
    return msgpack.decode(data, ext_hook=partial(_unpacked, find=_classes_met.get))


def decode(data: bytes) -> Any:
    return msgpack.decode(data, ext_hook=_unpacked)


def _unpacked(code: int, data: memoryview, find: Callable[[str], type | None] | None = None) -> Any:
    tag, plain = msgpack.decode(data, ext_hook=partial(_unpacked, find=find) if find else _unpacked)
    form = _FORMS.get(tag) or ((kind := (find or loaded_class)(tag)) and _form_of_class(kind))
    if not form:
        raise UndecodableValue(f"its class `{tag}` is not imported, or not registered")
    try:
        return form.from_data(plain)
    except Exception as error:
        raise UndecodableValue(f"it does not fit `{tag}` any more ({describe(error)})") from None


def loaded_class(tag: str) -> type | None:
    module_name, _, path = tag.partition(":")
    is_dag_file = module_name.startswith("dag_file_")
    names = (  # From a copy, as another thread may be importing.
        [name for name in list(sys.modules) if _module_name(name) == module_name]
        if is_dag_file
        else [module_name]
    )
    met = _classes_met.get(tag)
    for name in reversed(names):
        found: Any = sys.modules.get(name)
        for part in path.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        if isinstance(found, type) and not (met and met.__module__ != name):
            return found
    return met


def decode_or_mark(data: bytes) -> Any:
    try:
        return decode(data)
    except (UndecodableValue, ValueError) as error:
        return Undecodable(str(error))

"""A project's XCom backend, and what its class inherits."""

import json
from datetime import date, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from asyncflow.compat.standins.xcoms import as_airflow2_returns, as_airflow3_returns
from asyncflow.core import signatures
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.configuration import import_setting

_KIND = "__asyncflow_kind__"
_FORMS: dict[type, tuple[Any, Any]] = {
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (timedelta.total_seconds, lambda seconds: timedelta(seconds=seconds)),
    Decimal: (str, Decimal),
    **{kind: (list, kind) for kind in (tuple, set, frozenset)},
}


class XComEncoder(json.JSONEncoder):
    """Its forms are our own, so Airflow does not read them."""

    def default(self, o: Any) -> Any:
        for kind, (to_data, _) in _FORMS.items():
            if isinstance(o, kind):
                return {_KIND: kind.__name__, "data": to_data(o)}
        return super().default(o)

    def encode(self, o: Any) -> str:
        return super().encode(self.default(o) if isinstance(o, tuple) else o)


class XComDecoder(json.JSONDecoder):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["object_hook"] = kwargs.get("object_hook") or _rebuilt
        super().__init__(*args, **kwargs)


def _rebuilt(data: dict[str, Any]) -> Any:
    found = (back for kind, (_, back) in _FORMS.items() if kind.__name__ == data.get(_KIND))
    return back(data["data"]) if (back := next(found, None)) else data


class _Json(bytes):
    """What Airflow 2 keeps of a value. We keep the value, so that the page can show it."""

    value: Any

    @classmethod
    def of(cls, value: Any) -> "_Json":
        encoder = XComEncoder()
        try:
            text = encoder.encode(value)
        except TypeError:  # A record, which only `deserialize_value` gives back.
            text = encoder.encode(repr(value))
        (made := cls(text.encode())).value = value
        return made


class Serializing:
    @staticmethod
    def serialize_value(value: Any, **place: Any) -> Any:
        own = (backend := current_try.get()) and backend.run.dag.dialect.xcom_backend
        if isinstance(own, ProjectsBackend) and own.keeps_bytes:
            return _Json.of(as_airflow2_returns(value))
        return as_airflow3_returns(value)

    @staticmethod
    def deserialize_value(result: Any) -> Any:
        if isinstance(stored := result.value, _Json):
            return stored.value
        return json.loads(stored, cls=XComDecoder) if isinstance(stored, bytes) else stored

    @staticmethod
    def purge(*args: Any, **kwargs: Any) -> None:
        """It is never called."""


class ProjectsBackend:
    def __init__(self, path: str, *, keeps_bytes: bool) -> None:
        self._path, self.keeps_bytes = path, keeps_bytes

    def serialized(self, value: Any, **place: Any) -> Any:
        serialize = import_setting(self._path).serialize_value
        parameters = signatures.signature(serialize).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            place = {name: place[name] for name in place.keys() & parameters.keys()}
        stored = serialize(value, **place)
        if isinstance(stored, _Json):
            return stored.value
        return stored if isinstance(stored, bytes) else as_airflow3_returns(stored)

    def deserialized(self, stored: Any, **place: Any) -> Any:
        if self.keeps_bytes and not isinstance(stored, bytes):
            stored = _Json.of(stored)
        return import_setting(self._path).deserialize_value(SimpleNamespace(value=stored, **place))

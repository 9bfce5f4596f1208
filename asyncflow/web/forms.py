"""The fields of a form, from JSON Schemas and their defaults."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter

from asyncflow.core.values import to_json_data
from asyncflow.graph.dag import DAG
from asyncflow.graph.params import NOTSET
from asyncflow.runtime.secrets import is_sensitive, mask, redact

_KINDS = {str: "string", bool: "boolean", int: "number", float: "number"}


class Field(NamedTuple):
    name: str
    title: str
    description: str
    kind: str
    """`string`, `number`, `boolean`, `choice` or `json`."""
    text: str
    """Its default as the control holds it."""
    is_hidden: bool
    """Its default is a secret, which is left out and still counts."""
    is_required: bool
    schema: Mapping[str, Any]


def field_for(name: str, schema: Mapping[str, Any], default: Any, description: str | None) -> Field:
    stated = schema.get("type", [])
    kinds = [each for each in ([stated] if isinstance(stated, str) else stated) if each != "null"]
    kind = kinds[0] if len(kinds) == 1 else "json" if kinds else _KINDS.get(type(default), "json")
    kind = "choice" if "enum" in schema else {"integer": "number"}.get(kind, kind)
    kind = kind if kind in ("choice", *_KINDS.values()) else "json"
    value = None if default is NOTSET else to_json_data(default)
    kind = "string" if value is None and not schema else kind
    text = (
        value
        if kind == "string" and isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )
    is_secret = kind != "boolean" and (
        is_sensitive(name) or mask(text) != text or redact(value) != value
    )
    about = description or schema.get("description") or ""
    text = "" if value is None or is_secret else text
    return Field(
        name,
        schema.get("title") or name,
        about,
        kind,
        text,
        is_secret and value is not None,
        default is NOTSET,
        schema,
    )


def of_params(dag: DAG) -> list[Field]:
    params = {name: dag.params.get_param(name) for name in dag.params}
    return [field_for(name, p.schema, p.value, p.description) for name, p in params.items()]


def of_input(dag: DAG) -> list[Field] | None:
    """`None` if its model has no schema, so that it must be given as JSON."""
    if dag.input_model is None:
        return []
    try:
        schema = TypeAdapter(dag.input_model).json_schema()
        properties, required = schema["properties"], schema.get("required", ())
    except (PydanticUserError, KeyError):
        return None
    return [
        field_for(name, each, NOTSET if name in required else each.get("default"), None)
        for name, each in properties.items()
    ]


def of_question(params: Mapping[str, Mapping[str, Any]]) -> list[Field]:
    return [
        field_for(name, each["schema"] or {}, each.get("value", NOTSET), each["description"])
        for name, each in params.items()
    ]

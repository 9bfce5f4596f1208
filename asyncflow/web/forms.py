"""The fields of a form, from JSON Schemas and their defaults, and what is wrong with each."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter

from asyncflow.core.errors import AsyncflowError, ParamValidationError
from asyncflow.core.values import to_json_data
from asyncflow.engine.api.internals import RunRequest
from asyncflow.engine.api.run import Run
from asyncflow.graph.dag import DAG
from asyncflow.graph.inputs import as_plain_data, problems_by_field
from asyncflow.graph.params import NOTSET, Check, Param
from asyncflow.runtime.questions import Question
from asyncflow.runtime.secrets import MASK, is_sensitive, mask, mask_data, redact

Schema = Mapping[str, Any]
_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}
_KINDS = {"string": "string", "boolean": "boolean", "number": "number", "integer": "number"}
_LISTS = {"string": "lines", "number": "numbers", "integer": "numbers"}


class Field(NamedTuple):
    name: str
    title: str
    description: str
    kind: str
    """`string`, `number`, `boolean`, `choice`, `moment`, `lines`, `numbers` or `json`."""
    text: str
    """Its default as the control holds it."""
    is_hidden: bool
    """Its default is a secret, which is left out and still counts."""
    is_required: bool
    is_nullable: bool
    schema: Schema


def _types_in(schema: Schema) -> list[str]:
    stated = schema.get("type", [])
    return [stated] if isinstance(stated, str) else list(stated)


def _kind_of(schema: Schema, value: Any) -> str:
    if "enum" in schema:
        return "choice"
    types = [each for each in _types_in(schema) if each != "null"]
    if types == ["array"] or (not types and isinstance(value, list) and value):
        return _kind_of_list(schema.get("items"), value or [])
    if not types:
        return "string" if value is None and not schema else _TYPES.get(type(value), "json")
    if types == ["string"] and schema.get("format") == "date-time":
        return "moment"
    return _KINDS.get(types[0], "json") if len(types) == 1 else "json"


def _kind_of_list(items: Any, default: Any) -> str:
    """By lines, if those can hold its default. As in Airflow, items of no stated type are text."""
    if not isinstance(default, list):
        return "json"
    types = {_TYPES.get(type(each), "") for each in default}
    types |= set(_types_in(items) or [""]) if isinstance(items, dict) else set()
    kinds = {_LISTS.get(each, "json") for each in types or ["string"]}
    fits = all(str(each).splitlines() == [str(each).strip()] for each in default)
    return kinds.pop() if len(kinds) == 1 and fits else "json"


def field_for(name: str, schema: Schema, default: Any, description: str | None) -> Field:
    value = None if default is NOTSET else to_json_data(default)
    kind = _kind_of(schema, value)
    if kind in ("lines", "numbers"):
        text = "\n".join(map(str, value or ()))
    elif kind in ("string", "moment") and isinstance(value, str):
        text = value
    else:
        text = json.dumps(value, ensure_ascii=False)
    is_secret = kind != "boolean" and (
        is_sensitive(name) or mask(text) != text or redact(value) != value
    )
    return Field(
        name,
        schema.get("title") or name,
        description or schema.get("description") or "",
        kind,
        "" if value is None or is_secret else text,
        is_secret and value is not None,
        default is NOTSET,
        "null" in _types_in(schema) or (default is None and not _types_in(schema)),
        schema,
    )


def values_of(run: Run) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its conf and its input's fields, from which another run can be made."""
    given = as_plain_data(run.input)
    return run.conf, given if isinstance(given, dict) else {}


def of_params(dag: DAG, conf: Mapping[str, Any]) -> list[Field]:
    params = {name: dag.params.get_param(name) for name in dag.params}
    params |= {name: Param() for name in conf if name not in params}
    return [
        field_for(name, each.schema, conf.get(name, each.value), each.description)
        for name, each in params.items()
    ]


def _flat(schema: Schema, definitions: Schema) -> Schema:
    """Pydantic writes an optional type as a choice of two, and an enum as a reference."""
    ways = [each for each in schema.get("anyOf", [schema]) if each != {"type": "null"}]
    if len(ways) != 1:
        return schema
    inner = definitions.get(ways[0].get("$ref", "").rpartition("/")[2], ways[0])
    types = [*_types_in(inner), *["null"] * ("anyOf" in schema)]
    return {**inner, "title": None, **schema, "type": types}


def of_input(dag: DAG, given: Mapping[str, Any]) -> list[Field] | None:
    """`None` if its model has no schema, so that it must be given as JSON."""
    if dag.input_model is None:
        return []
    try:
        schema = TypeAdapter(dag.input_model).json_schema()
        properties, required = schema["properties"], schema.get("required", ())
    except (PydanticUserError, KeyError):
        return None
    defaults = {n: NOTSET if n in required else e.get("default") for n, e in properties.items()}
    return [
        field_for(name, _flat(each, schema.get("$defs", {})), given.get(name, defaults[name]), None)
        for name, each in properties.items()
    ]


def _params_of(question: Question) -> dict[str, Param]:
    return {
        name: Param(each.get("value", NOTSET), each["description"], schema=each["schema"] or {})
        for name, each in question.params.items()
    }


def of_question(question: Question) -> list[Field]:
    return [field_for(n, p.schema, p.value, p.description) for n, p in _params_of(question).items()]


def masked(question: Question) -> Question:
    def shown(name: str, param: dict[str, Any]) -> Any:
        hidden = {"value": MASK} if "value" in param and is_sensitive(name) else {}
        return mask_data(redact(param)) | hidden

    params = {name: shown(name, each) for name, each in question.params.items()}
    body = question.body and mask(question.body)
    return replace(question, subject=mask(question.subject), body=body, params=params)


class FieldErrors(AsyncflowError):
    def __init__(self, by_field: dict[str, str]) -> None:
        super().__init__(" ".join(by_field.values()))
        self.by_field = by_field


def _param_errors(
    params: Mapping[str, Param], given: Schema, within: str, formats: Mapping[str, Check]
) -> dict[str, str]:
    errors = {}
    for name, param in params.items():
        try:
            param.resolve(given.get(name, NOTSET), name, formats)
        except ParamValidationError as error:
            is_quoted = is_sensitive(name) and name in given
            errors[f"{within}.{name}"] = (
                f"The param `{name}` is not valid." if is_quoted else error.message
            )
    return errors


def check_run(request: RunRequest) -> None:
    dag = request.dag
    params = {name: dag.params.get_param(name) for name in dag.params}
    errors = _param_errors(params, request.conf or {}, "conf", dag.dialect.param_formats)
    if dag.input_model:
        found = problems_by_field(dag.input_model, request.input or {})
        errors |= {
            f"input.{name}": f"The input's `{name}` is not valid: {text}"
            for name, text in found.items()
        }
    if errors:
        raise FieldErrors(errors)


def check_answer(question: Question, given: Schema) -> None:
    if errors := _param_errors(_params_of(question), given, "params_input", {}):
        raise FieldErrors(errors)

"""Variables. As in our own API, their secrets go in and never come out."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import Field

from asyncflow.runtime.secrets import MASK
from asyncflow.web.airflow_api.requests import NO_QUERY, Call, Data, Paging, Pattern, TheCall, query
from asyncflow.web.api import settings as ours
from asyncflow.web.api.models import Body
from asyncflow.web.editing import readable
from asyncflow.web.responses import Json

reading, changing = APIRouter(), APIRouter()
VARIABLE = "/variables/{key:path}"


async def _lines(call: Call) -> dict[str, ours.SettingLine]:
    await call.site.learn_secrets("")
    return {line.name: line for line in ours.lines_of(call.site.internals, "variable")}


async def _line(call: Call, key: str) -> ours.SettingLine:
    if (line := (await _lines(call)).get(key)) is None:
        raise HTTPException(404, f"There is no Variable `{key}`.")
    return line


def _shown(call: Call, line: ours.SettingLine) -> Data:
    value = readable(call.site.internals, "variable", line.name)["value"]
    both = {"key": line.name, "value": value, "description": line.description}
    return both if call.is_v1 else both | {"is_encrypted": line.is_stored, "team_name": None}


class Listing(Paging):
    ORDERS = {"key": "name"}

    variable_key_pattern: Pattern | None = None


@reading.get("/variables")
async def list_variables(call: TheCall, asked: Annotated[Listing, query(Listing)]) -> Json:
    search = asked.search(call, *call.like("name", asked.variable_key_pattern))
    page, total = search.among((await _lines(call)).values())
    return await call.listing("variables", [_shown(call, line) for line in page], total)


@reading.get(VARIABLE, dependencies=NO_QUERY)
async def get_variable(call: TheCall, key: str) -> Json:
    return Json(_shown(call, await _line(call, key)))


class Variable(Body):
    key: str = Field(pattern=r"\S", max_length=250)
    value: Any
    description: str | None = None
    team_name: None = None

    def text(self, call: Call) -> str:
        if call.is_v1 and not isinstance(self.value, str):
            raise HTTPException(400, "A Variable's value is text.")
        return self.value if isinstance(self.value, str) else json.dumps(self.value)


async def _put(call: Call, key: str, value: str | None, description: str | None) -> Data:
    if description and not call.site.internals.store:
        raise HTTPException(400, "Only a store keeps a Variable's description.")
    if value == MASK and key not in await _lines(call):
        raise HTTPException(400, f"`{MASK}` stands for a hidden value, and cannot be set.")
    edit = ours.VariableEdit(value=value, description=description)
    await ours.edit_variable(call.site, call.act, key, edit)
    return _shown(call, await _line(call, key))


@changing.post("/variables", dependencies=NO_QUERY)
async def add_variable(call: TheCall, body: Variable) -> Json:
    if not call.is_v1 and body.key in await _lines(call):
        raise HTTPException(409, f"The Variable `{body.key}` exists.")
    shown = await _put(call, body.key, body.text(call), body.description)
    return Json(shown, 200 if call.is_v1 else 201)


class Mask(Body):
    update_mask: list[Literal["value", "description"]] = []


@changing.patch(VARIABLE)
async def change_variable(
    call: TheCall, key: str, body: Variable, asked: Annotated[Mask, query(Mask)]
) -> Json:
    if body.key != key:
        raise HTTPException(400, "A Variable's key cannot be changed.")
    line = await _line(call, key)
    changed = body.model_fields_set.intersection(asked.update_mask or body.model_fields_set)
    value = body.text(call) if "value" in changed else None
    description = body.description if "description" in changed else line.description
    return Json(await _put(call, key, value, description))


@changing.delete(VARIABLE, dependencies=NO_QUERY)
async def delete_variable(call: TheCall, key: str) -> Response:
    await ours.delete_setting(call.site, call.act, "variables", key)
    return Response(status_code=204)

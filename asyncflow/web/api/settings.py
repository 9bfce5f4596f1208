"""Pools, Variables and Connections. Their secrets go in only."""

import json
import os
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path
from pydantic import Field

from asyncflow.compat.exports import connection
from asyncflow.core.errors import AsyncflowError
from asyncflow.engine.api.internals import Internals
from asyncflow.runtime.connections import FIELDS, Connection
from asyncflow.runtime.vault import CONNECTION_PREFIX, VARIABLE_PREFIX
from asyncflow.store.store import Kind, Setting
from asyncflow.web import editing
from asyncflow.web.actions import Act, TheAct
from asyncflow.web.api.models import Body, Page, TheWindow
from asyncflow.web.forms import FieldErrors
from asyncflow.web.responses import Json
from asyncflow.web.site import Site, TheSite

router = APIRouter(tags=["settings"])
Name = Annotated[str, Path(pattern=r"\S", max_length=250)]
KINDS: dict[str, Kind] = {"pools": "pool", "variables": "variable", "connections": "connection"}
_PREFIXES = {"variable": VARIABLE_PREFIX, "connection": CONNECTION_PREFIX}


@dataclass
class SettingLine:
    name: str
    is_stored: bool
    description: str | None = None
    slots: int | None = None
    taken: int | None = None
    conn_type: str | None = None


def _in_memory(internals: Internals, kind: Kind) -> dict[str, Any]:
    return internals.limits.own_pools if kind == "pool" else internals.vault.given(kind)


def lines_of(internals: Internals, kind: Kind) -> list[SettingLine]:
    entries = internals.store.mirror.of_kind(kind) if internals.store else {}
    own = _in_memory(internals, kind)
    stored = {name: entry.description for name, entry in entries.items()}
    names = {*stored, *own, *(internals.limits.pool_sizes if kind == "pool" else ())}
    lines = [SettingLine(n, n in stored and n not in own, stored.get(n)) for n in sorted(names)]
    for line in lines:
        if kind == "pool":
            line.slots = internals.limits.pool_sizes.get(line.name)
            line.taken = internals.limits.taken_in(line.name)
        elif kind == "connection":
            line.conn_type = _type_of(internals, line.name)
    return lines


def _type_of(internals: Internals, name: str) -> str | None:
    try:
        return Connection.parse(name, internals.vault.get_connection(name) or "").conn_type
    except AsyncflowError:  # It must still be listed, so that it can be replaced.
        return None


async def _put(site: Site, act: Act, kind: Kind, name: str, setting: Setting | None) -> Json:
    internals = site.internals
    own = _in_memory(internals, kind)
    if setting and kind in _PREFIXES and (key := _PREFIXES[kind] + name.upper()) in os.environ:
        raise HTTPException(409, f"The environment's {key} would still come first.")
    if store := internals.store:
        if name in own:
            raise HTTPException(
                409, f"The engine was given the {kind} `{name}`, which comes first."
            )
        if setting is None and name not in await internals.read(partial(store.names, kind)):
            raise HTTPException(404, f"The store has no {kind} `{name}`.")
        await internals.read(partial(store.put, kind, {name: setting}))
        await internals.refresh_settings()
        internals.topics.store_changes.notify(None)
    elif setting:
        own[name] = int(setting.value) if kind == "pool" else setting.value
        if kind == "pool":
            internals.limits.resize_pool(name, own[name])
    elif own.pop(name, None) is None:
        raise HTTPException(404, f"The engine has no {kind} `{name}`.")
    elif kind == "pool":
        internals.limits.drop_pool(name)
    act.done(f"{'Set' if setting else 'Deleted'} the {kind} {name}.")
    return Json({"name": name})


class Described(Body):
    description: str | None = None


class Pool(Described):
    slots: Annotated[int, Field(ge=-1, le=10**9, description="-1 is no limit.")]


class Variable(Described):
    value: str


class ConnectionBody(Described):
    value: Annotated[str | dict[str, Any], Field(description="A URI, or the fields.")]


@router.put("/settings/pools/{name:path}")
async def set_pool(site: TheSite, act: TheAct, name: Name, body: Pool) -> Json:
    return await _put(site, act, "pool", name, Setting(str(body.slots), body.description))


@router.put("/settings/variables/{name:path}")
async def set_variable(site: TheSite, act: TheAct, name: Name, body: Variable) -> Json:
    return await _put(site, act, "variable", name, Setting(body.value, body.description))


@router.put("/settings/connections/{name:path}")
async def set_connection(site: TheSite, act: TheAct, name: Name, body: ConnectionBody) -> Json:
    """It replaces the whole."""
    text, description = connection(name, body.value)
    setting = Setting(text, body.description or description)
    return await _put(site, act, "connection", name, setting)


class Edit(Described):
    is_new: bool = False
    """It is refused if the name is taken."""

    def of(self, site: Site, kind: Kind, name: str) -> editing.Fields:
        old = editing.stored_fields(site.internals, kind, name)
        if old is not None and self.is_new:
            raise FieldErrors({"name": f"The {kind} `{name}` exists. Edit it from the list."})
        return old or {}

    def description_after(self, old: editing.Fields) -> str | None:
        """The description to store: `None` keeps the old one, and an empty text removes it."""
        is_emptied = "description" in self.model_fields_set and old.get("description")
        return self.description or ("" if is_emptied else None)


class VariableEdit(Edit):
    value: str | None = None


class ConnectionEdit(Edit):
    value: dict[str, str | int | dict[str, Any] | None] = {}
    drop_password: bool = False

    def fields_after(self, name: str, old: editing.Fields) -> editing.Fields:
        fields, errors = {field: old.get(field, "") for field in FIELDS}, {}
        for field, given in self.value.items():
            text = json.dumps(given) if isinstance(given, dict) else str(given or "")
            fields[field] = editing.with_secrets(name, field, text, old.get(field, ""))
        if self.drop_password:
            fields["password"] = ""
        if not (fields["port"].strip() or "0").isdecimal():
            errors["value.port"] = "A port is a whole number."
        is_new = fields["extra"].strip() and fields["extra"] != old.get("extra")
        if is_new and not isinstance(editing.parsed(fields["extra"]), dict):
            errors["value.extra"] = 'The extra is a JSON object, such as {"sslmode": "require"}.'
        if errors:
            raise FieldErrors(errors)
        return {field: text for field, text in fields.items() if text}


@router.patch("/settings/variables/{name:path}")
async def edit_variable(site: TheSite, act: TheAct, name: Name, body: VariableEdit) -> Json:
    """What is left out stays, and so does a secret whose `***` is given back."""
    await site.learn_secrets("")
    old = body.of(site, "variable", name)
    value = old.get("value", "")
    if body.value is not None:
        value = editing.with_secrets(name, "value", body.value, value)
    return await _put(site, act, "variable", name, Setting(value, body.description_after(old)))


@router.patch("/settings/connections/{name:path}")
async def edit_connection(site: TheSite, act: TheAct, name: Name, body: ConnectionEdit) -> Json:
    """The fields that are left out stay, and so does a secret whose `***` is given back."""
    await site.learn_secrets("")
    old = body.of(site, "connection", name)
    text, _ = connection(name, body.fields_after(name, old))
    return await _put(site, act, "connection", name, Setting(text, body.description_after(old)))


Kinds = Literal["pools", "variables", "connections"]


@router.get("/settings/{kinds}", response_model=Page[SettingLine])
async def list_settings(site: TheSite, kinds: Kinds, window: TheWindow) -> Json:
    await site.internals.refresh_settings()
    return Json(window.within(lines_of(site.internals, KINDS[kinds])))


@router.get("/settings/{kinds}/{name:path}")
async def get_setting(
    site: TheSite, kinds: Literal["variables", "connections"], name: Name
) -> Json:
    """Its fields, with `***` for each secret."""
    await site.learn_secrets("")
    return Json(editing.readable(site.internals, KINDS[kinds], name))


@router.delete("/settings/{kinds}/{name:path}")
async def delete_setting(site: TheSite, act: TheAct, kinds: Kinds, name: Name) -> Json:
    return await _put(site, act, KINDS[kinds], name, None)

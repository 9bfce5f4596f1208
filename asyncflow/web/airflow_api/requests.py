"""Reading a request. Whatever a route's model does not name is refused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar, get_origin

from fastapi import Depends, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import (
    AliasChoices,
    AwareDatetime,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from asyncflow.core.search import Filter, Order, Search
from asyncflow.web.actions import Act, act_of
from asyncflow.web.airflow_api.versions import V1, V2, Version, version_at
from asyncflow.web.api.models import Body
from asyncflow.web.guard import own_path
from asyncflow.web.responses import Json, large_json
from asyncflow.web.site import Site, TheSite

T = TypeVar("T")
Data = dict[str, Any]
ANY = "~"
"""In place of an id."""
Several = Annotated[list[T], Field(max_length=1000)]
Index = Annotated[int, Field(ge=-1, le=10**9)]
Pattern = Annotated[str, Field(max_length=250, pattern=r"^[^\x00]*$")]
_LARGEST_PAGE = 1000
_RELATIONS = {"gte": ">=", "gt": ">", "lte": "<=", "lt": "<"}
_TIME, _SECONDS = TypeAdapter(AwareDatetime), TypeAdapter(float, config={"allow_inf_nan": False})


@dataclass
class Call:
    site: Site
    version: Version
    request: Request

    @property
    def act(self) -> Act:
        return act_of(self.request)

    @property
    def is_v1(self) -> bool:
        return self.version is V1

    async def reply(self, data: Data, status: int = 200) -> Json:
        return Json(await self.site.internals.in_thread(lambda: large_json(data)), status)

    async def listing(self, name: str, items: list[Data], total: int, **more: Any) -> Json:
        return await self.reply({name: items, "total_entries": total, **more})

    @property
    def no_cursors(self) -> Data:
        """Airflow 3 can also page runs and instances by cursor."""
        names = "next_cursor", "previous_cursor", "total_entries_limit"
        return {} if self.is_v1 else dict.fromkeys(names)

    def like(self, field: str, pattern: str | None) -> list[Filter]:
        if pattern in (None, ANY):
            return []
        ways = [str(pattern)] if self.is_v1 else str(pattern).split("|")
        return [Filter(field, "like", [f"%{each.strip()}%" for each in ways if each] or ["%"])]


def version_of(request: Request) -> Version:
    return version_at(own_path(request)) or V2


async def _call(request: Request, site: TheSite) -> Call:
    return Call(site, version_of(request), request)


TheCall = Annotated[Call, Depends(_call)]


def query(model: type[Body]) -> Any:
    """A dependency that reads the whole query as that model."""
    fields = model.model_fields.items()
    lists = {name for name, field in fields if get_origin(field.annotation) is list}

    async def read(request: Request) -> Body:
        given: Data = {}
        has_commas = version_of(request) is V1
        for name in request.query_params:
            values = request.query_params.getlist(name)
            if name in lists and has_commas:
                values = ",".join(values).split(",")
            given[name] = values if name in lists or len(values) > 1 else values[0]
        try:
            return model.model_validate(given)
        except ValidationError as error:
            problems = [{**each, "loc": ("query", *each["loc"])} for each in error.errors()]
            raise RequestValidationError(problems) from None

    return Depends(read)


NO_QUERY = [query(Body)]


def one_of(field: str, values: Sequence[object] | None) -> list[Filter]:
    """As in Airflow, an empty list asks for all."""
    return [Filter(field, "in", list(values))] if values else []


def named(**ids: str) -> list[Filter]:
    return [Filter(field, "in", [name]) for field, name in ids.items() if name != ANY]


class Projection(Body):
    fields: list[str] = []

    def project(self, data: Data) -> Data:
        if unknown := [name for name in self.fields if name not in data]:
            raise HTTPException(400, f"There is no field `{unknown[0]}`.")
        return {name: data[name] for name in self.fields} or data


Count = Annotated[int, Field(ge=0, le=10**9)]


class Paging(Body):
    ORDERS: ClassVar[Mapping[str, str]] = {}
    """Our field for each name that it can be ordered by."""

    offset: Count = Field(0, validation_alias=AliasChoices("offset", "page_offset"))
    limit: Count | None = Field(None, validation_alias=AliasChoices("limit", "page_limit"))
    order_by: Annotated[list[str], Field(max_length=10)] = []

    @model_validator(mode="before")
    @classmethod
    def _from_a_body(cls, given: Any) -> Any:
        """In a JSON body, null means that a field is absent, and `order_by` is a single name."""
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value is not None}
        order = given.get("order_by")
        return given | {"order_by": [order]} if isinstance(order, str) else given

    def search(self, call: Call, *filters: Filter) -> Search:
        orders = []
        for text in self.order_by:
            if (name := text.removeprefix("-")) not in self.ORDERS:
                known = ", ".join(self.ORDERS) or "nothing"
                raise HTTPException(400, f"This is ordered by {known}, and not by `{name}`.")
            orders.append(Order(self.ORDERS[name], name != text))
        limit = self.limit
        if limit is None or (limit == 0 and call.is_v1):
            limit = 100 if call.request.method == "POST" else call.version.page_size
        return Search(filters, orders, self.offset, min(limit, _LARGEST_PAGE))


TIMES = {
    "logical_date": "logical_time",
    "execution_date": "logical_time",
    "run_after": "due",
    "start_date": "started",
    "end_date": "ended",
    "duration": "duration",
}


class Ranges(Paging):
    """It also takes bounds on the `TIMES`, such as `start_date_gte`."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _check(self) -> "Ranges":
        self.bounds()
        return self

    def bounds(self) -> list[Filter]:
        found = []
        for key, given in (self.model_extra or {}).items():
            name, _, relation = key.rpartition("_")
            if name not in TIMES or relation not in _RELATIONS:
                raise ValueError(f"`{key}` is not supported")
            try:
                if name == "duration":
                    value = _SECONDS.validate_python(given)
                else:
                    value = _TIME.validate_python(given).timestamp()
            except ValidationError as error:
                raise ValueError(f"`{key}`: {error.errors()[0]['msg']}") from None
            found.append(Filter(TIMES[name], _RELATIONS[relation], value))
        return found


def ours_for(given: Sequence[str | None], known: Mapping[Any, Sequence[object]]) -> list[object]:
    """Our values for the states or the types that a filter names."""
    if unknown := [name for name in given if name not in known]:
        raise HTTPException(422, f"`{unknown[0]}` is none of {', '.join(filter(None, known))}.")
    return [each for name in given for each in known[name]]

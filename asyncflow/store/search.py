"""A `Search` of the stored runs or of their task instances, in SQL. Each blocks."""

from collections.abc import Mapping
from typing import Any

from asyncflow.core.search import OF_THE_RUN, Filter, InstanceFacts, RunFacts, Search
from asyncflow.store.store import Store

_SCHEDULED = "r.run_type IN ('scheduled', 'backfill')"
_OF_RUNS = {name: f"r.{name}" for name in RunFacts._fields} | {
    "key": "r.id",
    "due": f"CASE WHEN {_SCHEDULED} THEN r.logical_time ELSE coalesce(r.start_at, r.created) END",
    "duration": "r.ended - r.started",
}
_OF_INSTANCES = {
    name: _OF_RUNS[name] if name in OF_THE_RUN else f"t.{name}" for name in InstanceFacts._fields
} | {"duration": "t.ended - t.started"}
_NULLABLE = ("started", "ended", "duration")
_ANOTHER = "EXISTS (SELECT 1 FROM tries WHERE run = t.run AND task_id = t.task_id AND"
# An instance's latest row, and none of a mapped task as a whole once it has instances.
_INSTANCES = (
    f"runs r JOIN tries t ON t.run = r.id WHERE NOT {_ANOTHER} map_index = t.map_index AND "
    f"number > t.number) AND (t.map_index >= 0 OR NOT {_ANOTHER} map_index >= 0))"
)


def runs(store: Store, search: Search) -> tuple[list[RunFacts], int]:
    rows, total = _page(store, search, _OF_RUNS, "runs r WHERE TRUE")
    return [RunFacts(*row) for row in rows], total


def instances(store: Store, search: Search, *, ended: bool) -> tuple[list[InstanceFacts], int]:
    """Of all runs, or only of the `ended` ones. An instance that still waits may have no row."""
    source = _INSTANCES + " AND r.ended IS NOT NULL" * ended
    rows, total = _page(store, search, _OF_INSTANCES, source)
    return [InstanceFacts(*row) for row in rows], total


def _page(
    store: Store, search: Search, columns: Mapping[str, str], source: str
) -> tuple[list[Any], int]:
    args: list[object] = []
    for each in search.filters:
        sql, values = _condition(columns[each.field], each)
        source += f" AND ({sql})"
        args += values
    orders = [
        # Saying where the nulls go would keep SQLite from its index.
        f"{columns[field]} {way}{f' NULLS {nulls}' if field in _NULLABLE else ''}"
        for field, is_descending in search.orders
        for way, nulls in [("DESC", "FIRST") if is_descending else ("ASC", "LAST")]
    ]
    sql = f"SELECT {', '.join(columns.values())} FROM {source} ORDER BY {', '.join(orders)}"
    rows = store.query(f"{sql} LIMIT ? OFFSET ?", *args, search.limit, search.offset)
    if len(rows) < search.limit and (rows or not search.offset):
        return rows, search.offset + len(rows)
    return rows, store.query(f"SELECT count(*) FROM {source}", *args)[0][0]


def _condition(column: str, wanted: Filter) -> tuple[str, list[object]]:
    if wanted.relation == "like":
        patterns = [each.lower().replace("!", "!!") for each in wanted.value]
        return " OR ".join([f"lower({column}) LIKE ? ESCAPE '!'"] * len(patterns)), patterns
    if wanted.relation == "not in":
        sql, others = _condition(column, wanted._replace(relation="in"))
        return f"NOT ({sql})", others
    if wanted.relation != "in":
        return f"{column} {wanted.relation} ?", [wanted.value]
    values = [each for each in wanted.value if each is not None]
    ways = [f"{column} IN ({', '.join('?' * len(values))})"] if values else []
    ways += [f"{column} IS NULL"] if None in wanted.value else []
    return " OR ".join(ways) or "FALSE", values

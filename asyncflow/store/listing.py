"""Finding a page of runs by index, however many the store has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

_FEW = 2000
_LABELLED = "FROM labels WHERE name = ? AND value = ?"


def keys(
    query: Callable[..., list[Any]],
    columns: Mapping[str, str],
    labels: Mapping[str, str],
    before: int,
    limit: int,
) -> list[int]:
    """Runs' keys, the newest first. It scans the index that matches the fewest runs."""

    def size(source: str, key: str, *args: object) -> int:
        some = f"SELECT 1 {source} AND {key} < ? ORDER BY {key} DESC LIMIT {_FEW}"
        return int(query(f"SELECT count(*) FROM ({some}) AS few", *args, before)[0][0])

    where = " AND ".join(f"{name} = ?" for name in columns) or "TRUE"
    others, first = list(labels.items()), None
    if len(others) + bool(columns) > 1:
        sizes = {label: size(_LABELLED, "run", *label) for label in others}
        rarest = min(others, key=sizes.__getitem__)
        own = size(f"FROM runs WHERE {where}", "id", *columns.values()) if columns else _FEW
        first = rarest if sizes[rarest] <= own else None
    elif others:
        first = others[0]
    others = [each for each in others if each != first]
    where += f" AND EXISTS (SELECT 1 {_LABELLED} AND run = runs.id)" * len(others)
    args = [*columns.values(), *(text for label in others for text in label)]
    sql = f"SELECT id FROM runs WHERE {where} AND id < ? ORDER BY id DESC LIMIT ?"
    if first:
        sql = (
            f"SELECT id FROM labels AS lead CROSS JOIN runs WHERE {where} AND id = lead.run "
            "AND lead.name = ? AND lead.value = ? AND lead.run < ? ORDER BY lead.run DESC LIMIT ?"
        )
    return [key for (key,) in query(sql, *args, *first or (), before, limit)]

"""A DAG as a picture that needs no style sheet, for a notebook. Each rank is a column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG

_MOST_TASKS, _LONGEST_LABEL = 300, 24
_WIDTH, _HEIGHT, _COLUMN, _ROW = 190, 40, 240, 56
_GREY = "#7b8494"
_COLOURS = {"success": "#1f9254", "failed": "#d43d3d", "running": "#2f7be0"} | dict.fromkeys(
    ("upstream_failed", "up_for_retry"), "#c77700"
)


def to_html(dag: DAG, title: str, states: Mapping[str, str | None] = {}) -> str:
    head = f"<p><b>{escape(title)}</b></p>"
    if (size := len(dag.task_dict)) > _MOST_TASKS:
        return f"{head}<p>{size:,} tasks are too many to draw.</p>"
    ranks, rows, places = dict[str, int](), Counter[int](), dict[str, tuple[int, int]]()
    shapes = []
    for task in dag.topological_sort():
        name, above = task.task_id, sorted(task.upstream_task_ids)
        rank = ranks[name] = max((ranks[each] + 1 for each in above), default=0)
        x, y = places[name] = rank * _COLUMN + 1, rows[rank] * _ROW + 1
        rows[rank] += 1
        shapes += [_edge(*places[each], x, y) for each in above]
        note = (states[name] or "waiting") if name in states else task.operator_name
        shapes.append(_box(x, y, name, note, _COLOURS.get(note, _GREY)))
    width, height = len(rows) * _COLUMN, max(rows.values(), default=0) * _ROW
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">'
    return f'{head}<div style="overflow: auto">{svg}{"".join(shapes)}</svg></div>'


def _edge(left: int, top: int, x: int, y: int) -> str:
    left, top, y = left + _WIDTH, top + _HEIGHT // 2, y + _HEIGHT // 2
    middle = (left + x) // 2
    path = f"M{left},{top} C{middle},{top} {middle},{y} {x},{y} m-6,-4 l6,4 l-6,4"
    return f'<path d="{path}" fill="none" stroke="{_GREY}"/>'


def _box(x: int, y: int, name: str, note: str, colour: str) -> str:
    label = name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"
    return (
        f'<g transform="translate({x},{y})" font-family="sans-serif"><title>{escape(name)}</title>'
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="8" fill="white" stroke="{colour}"/>'
        f'<text x="10" y="17" font-size="13" fill="black">{escape(label)}</text>'
        f'<text x="10" y="32" font-size="11" fill="{colour}">{escape(note)}</text></g>'
    )

"""Where a graph's boxes and lines go. Graphviz is given only numbers, never a user's text."""

from __future__ import annotations

import json
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from rich.cells import cell_len, set_cell_size

from asyncflow.store.graphs import GroupShape, Shape

MOST_FOR_GRAPHVIZ, MOST_EDGES_FOR_GRAPHVIZ = 300, 1500
MOST_BOXES, _MOST_EDGES = 5000, 20_000
_GRAPHVIZ_TIMEOUT = 3
_HEIGHT, _ROWS = 46, 40
_LONGEST_LABEL = 40


@dataclass
class Box:
    """A task, or a group that is open or folded. `x` and `y` are of its top left corner."""

    id: str
    kind: str
    label: str
    note: str
    parent: str | None
    tooltip: str = ""
    tasks: list[str] = field(default_factory=list)
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = _HEIGHT

    def __post_init__(self) -> None:
        self.label, self.note = _cut(self.label), _cut(self.note)
        self.width = 50 + max(90, 7.8 * cell_len(self.label), 6.4 * cell_len(self.note))


@dataclass
class Edge:
    above: Box
    below: Box
    label: str
    path: str = ""
    x: float = 0
    y: float = 0


@dataclass
class Picture:
    boxes: dict[str, Box]
    groups: dict[str, Box]
    """Those that are open, each before those in it."""
    edges: list[Edge]
    width: float = 0
    height: float = 0


def _cut(text: str) -> str:
    is_long = cell_len(text) > _LONGEST_LABEL
    return set_cell_size(text, _LONGEST_LABEL - 1) + "…" if is_long else text


def folded_at_first(shape: Shape) -> set[str]:
    is_large = len(shape.tasks) > MOST_FOR_GRAPHVIZ
    return {group.group_id for group in shape.groups} if is_large else set()


def _gather(shape: Shape, folded: frozenset[str]) -> Picture:
    picture, groups = Picture({}, {}, []), {each.group_id: each for each in shape.groups}

    def box_of_group(group: GroupShape, kind: str) -> Box:
        label = group.group_id.removeprefix(f"{group.parent}.")
        return Box(group.group_id, kind, label, "group", group.parent, group.tooltip.strip())

    homes: dict[str, Box] = {}
    for task in shape.tasks:
        around: list[GroupShape] = []
        while name := (around[0].parent if around else task.group):
            around.insert(0, groups[name])
        for group in around:
            if (name := group.group_id) in folded:
                box = picture.boxes.get(name) or box_of_group(group, "folded")
                break
            picture.groups.setdefault(name, box_of_group(group, "open"))
        else:
            rule = task.rule if task.rule != "all_success" else ""
            note = " · ".join(filter(None, [task.operator, rule]))
            label = task.task_id.removeprefix(f"{task.group}.")
            is_mapped = task.mapped_over is not None
            box = Box(task.task_id, "mapped" if is_mapped else "task", label, note, task.group)
            box.width = max(box.width, 210 * is_mapped)
        homes[task.task_id] = picture.boxes[box.id] = box
        box.tasks.append(task.task_id)
    labels = {(above, below): _cut(text) for above, below, text in shape.labels}
    edges: dict[tuple[str, str], Edge] = {}
    for task in shape.tasks:
        for name in task.upstream:
            if (above := homes[name]) is not (below := homes[task.task_id]):
                edge = edges.setdefault((above.id, below.id), Edge(above, below, ""))
                edge.label = edge.label or labels.get((name, task.task_id), "")
    picture.edges = list(edges.values())
    return picture


def lay_out(shape: Shape, folded: frozenset[str]) -> Picture | None:
    """`None` if it is too large to draw. It blocks, so it is for a thread."""
    picture = _gather(shape, folded)
    boxes, edges = len(picture.boxes), len(picture.edges)
    if boxes > MOST_BOXES or edges > _MOST_EDGES:
        return None
    is_small = 0 < boxes <= MOST_FOR_GRAPHVIZ and edges <= MOST_EDGES_FOR_GRAPHVIZ
    if not (is_small and _by_graphviz(picture)):
        _in_columns(picture)
    return picture


def _as_dot(picture: Picture) -> str:
    def room(width: float) -> str:
        size = f'fixedsize="true" width="{width:.0f}" height="18"'
        return f'label=<<table border="0" {size}><tr><td></td></tr></table>>'

    numbers = {name: number for number, name in enumerate(picture.boxes)}
    within: dict[str | None, list[str]] = defaultdict(list)
    for name, box in picture.boxes.items():
        size = f"width={box.width / 72:.2f}, height={box.height / 72:.2f}"
        within[box.parent].append(f"n{numbers[name]} [{size}];")
    for number, group in reversed(list(enumerate(picture.groups.values()))):
        inner = " ".join(within[group.id])
        within[group.parent].append(
            f"subgraph cluster{number} {{ margin=12; {room(group.width)}; {inner} }}"
        )
    for number, edge in enumerate(picture.edges):
        label = f", {room(7 * cell_len(edge.label) + 8)}" if edge.label else ""
        within[None].append(
            f"n{numbers[edge.above.id]} -> n{numbers[edge.below.id]} [id={number}{label}];"
        )
    style = 'rankdir=LR; nodesep=0.28; ranksep=0.55; node [shape=box, fixedsize=true, label=""];'
    return f"digraph {{ {style} edge [arrowsize=0.7]; {' '.join(within[None])} }}"


def _by_graphviz(picture: Picture) -> bool:
    """False if it takes too long, or fails, as it does on some nestings."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("dot.py"))]
    try:
        done = subprocess.run(
            command,
            input=_as_dot(picture).encode(),
            capture_output=True,
            timeout=_GRAPHVIZ_TIMEOUT,
            check=True,
        )
    except subprocess.SubprocessError:
        return False
    found = json.loads(done.stdout)
    _, _, picture.width, picture.height = map(float, found["bb"].split(","))

    def points(text: str) -> list[tuple[float, float]]:
        numbers = [float(each) for each in text.removeprefix("e,").replace(" ", ",").split(",")]
        return [
            (x, round(picture.height - y, 1))
            for x, y in zip(numbers[::2], numbers[1::2], strict=True)
        ]

    placed = {each["name"]: each for each in found["objects"]}
    for number, box in enumerate(picture.boxes.values()):
        ((x, y),) = points(placed[f"n{number}"]["pos"])
        box.x, box.y = x - box.width / 2, y - box.height / 2
    for number, group in enumerate(picture.groups.values()):
        (group.x, bottom), (right, group.y) = points(placed[f"cluster{number}"]["bb"])
        group.width, group.height = right - group.x, bottom - group.y
    for each in found.get("edges", ()):
        edge = picture.edges[int(each["id"])]
        tip, start, *curve = (f"{x},{y}" for x, y in points(each["pos"]))
        edge.path = f"M{start} C{' '.join(curve)} L{tip}"
        if edge.label:
            ((edge.x, edge.y),) = points(each["lp"])
    return True


def _in_columns(picture: Picture) -> None:
    """By depth, with a wide fan wrapped. It takes linear time, and draws no frames of groups."""
    picture.groups = {}
    above: dict[str, list[str]] = defaultdict(list)
    for edge in picture.edges:
        above[edge.below.id].append(edge.above.id)
    depths: dict[str, int] = {}
    ranks: dict[int, list[Box]] = defaultdict(list)
    for name, box in picture.boxes.items():  # A task comes after its upstreams.
        depths[name] = 1 + max((depths.get(other, -1) for other in above[name]), default=-1)
        ranks[depths[name]].append(box)
    step = _HEIGHT + 12
    picture.height = step * min(max(map(len, ranks.values()), default=0), _ROWS)
    for _, rank in sorted(ranks.items()):
        width, rows = max(box.width for box in rank), min(len(rank), _ROWS)
        for number, box in enumerate(rank):
            column, row = divmod(number, _ROWS)
            box.width, box.x = width, picture.width + column * (width + 16)
            box.y = (picture.height - rows * step) / 2 + row * step
        picture.width = rank[-1].x + width + 60
    for edge in picture.edges:
        left, right = edge.above.x + edge.above.width, edge.below.x
        start, end = edge.above.y + _HEIGHT / 2, edge.below.y + _HEIGHT / 2
        edge.x, edge.y = (left + right) / 2, (start + end) / 2
        edge.path = (
            f"M{left:.0f},{start} C{edge.x:.0f},{start} {edge.x:.0f},{end} {right:.0f},{end}"
        )

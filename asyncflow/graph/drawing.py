"""A DAG as text for a terminal, as Mermaid, as DOT and as plain data. Labels always stay text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from asyncflow.core.rules import TriggerRule
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.task import Task

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.plan import Node

_MOST_LANES = 30


def _below(dag: DAG, node: Node) -> list[int]:
    return sorted(dag.plan.positions[name] for name in node.task.downstream_task_ids)


def _edges(dag: DAG) -> Iterator[tuple[str, str, str | None]]:
    nodes = dag.plan.nodes
    for node in nodes:
        for index in _below(dag, node):
            edge = node.task_id, nodes[index].task_id
            yield *edge, dag.edge_labels.get(edge)


def _nesting(dag: DAG) -> Iterator[tuple[int, Task | TaskGroup | None]]:
    """Each task and group with its depth, and `None` where a group ends."""
    open_groups = [iter(dag.task_group.children.values())]
    while open_groups:
        child = next(open_groups[-1], None)
        if child is None:
            open_groups.pop()
        if open_groups:
            yield len(open_groups), child
        if isinstance(child, TaskGroup):
            open_groups.append(iter(child.children.values()))


def _notes(task: Task) -> list[str]:
    notes = {
        "mapped": task.is_mapped or task.mapped_group,
        "setup": task.is_setup,
        "teardown": task.is_teardown,
        task.trigger_rule: task.trigger_rule is not TriggerRule.ALL_SUCCESS
        and not task.is_teardown,
    }
    return [note for note, applies in notes.items() if applies]


def to_data(dag: DAG) -> dict[str, Any]:
    tasks = [
        {
            "task_id": task.task_id,
            "operator": task.operator_name,
            "trigger_rule": task.trigger_rule,
            "group": task.task_group and task.task_group.group_id,
        }
        for task in dag.topological_sort()
    ]
    edges = [{"upstream": a, "downstream": b, "label": label} for a, b, label in _edges(dag)]
    return {"dag_id": dag.dag_id, "dialect": dag.dialect.name, "tasks": tasks, "edges": edges}


def to_mermaid(dag: DAG) -> str:
    def text(*lines: str) -> str:
        escaped = (re.sub(r"[^\w .,-]", lambda match: f"#{ord(match[0])};", line) for line in lines)
        return f'"{"<br>".join(escaped)}"'

    # Ids such as `end` mean something to Mermaid, so nodes go by number.
    names = {name: f"n{number}" for number, name in enumerate(dag.ids.locations)}
    lines = ["flowchart LR"]
    for depth, item in _nesting(dag):
        if item is None:
            line = "end"
        elif isinstance(item, TaskGroup):
            line = f"subgraph {names[str(item.group_id)]}[{text(item.label)}]"
        else:
            line = f"{names[item.task_id]}[{text(item.label, *_notes(item))}]"
        lines.append("    " * depth + line)
    for above, below, label in _edges(dag):
        lines.append(f"    {names[above]} -->{f'|{text(label)}|' if label else ''} {names[below]}")
    return "\n".join(lines)


def to_dot(dag: DAG) -> str:
    def text(*lines: str) -> str:
        escaped = re.sub(r'["\\]', r"\\\g<0>", "\n".join(lines)).replace("&", "&amp;")
        return '"' + escaped.replace("\n", "\\n") + '"'

    lines = [
        f"digraph {text(dag.dag_id)} {{",
        "    rankdir=LR;",
        "    node [shape=box, style=rounded];",
    ]
    for depth, item in _nesting(dag):
        if item is None:
            line = "}"
        elif isinstance(item, TaskGroup):
            attributes = f"label={text(item.label)}; tooltip={text(item.tooltip.strip())};"
            line = f"subgraph {text(f'cluster_{item.group_id}')} {{ {attributes}"
        else:
            line = f"{text(item.task_id)} [label={text(item.label, *_notes(item))}];"
        lines.append("    " * depth + line)
    for above, below, label in _edges(dag):
        lines.append(
            f"    {text(above)} -> {text(below)}{f' [label={text(label)}]' if label else ''};"
        )
    return "\n".join([*lines, "}"])


def to_text(dag: DAG) -> str:
    """One task a line, each below its upstreams, with the edges drawn down the left-hand side."""
    nodes = dag.plan.nodes
    rails = _rails(dag) or [""] * len(nodes)
    rail_width = max(map(len, rails), default=0)
    id_width = max((len(node.task_id) for node in nodes), default=0)
    lines = [dag.dag_id + (f": {_one_line(dag.description)}" if dag.description else ""), ""]
    for node, rail in zip(nodes, rails, strict=True):
        above = [nodes[index].task_id for index in node.upstream]
        labels = [dag.edge_labels.get((name, node.task_id)) for name in above]
        named = [
            f"{n} ({_one_line(label)})" if label else n
            for n, label in zip(above, labels, strict=True)
        ]
        if len(named) > 8:
            named[6:] = [f"and {len(named) - 6:,} more"]
        notes = [node.task.operator_name, *_notes(node.task)]
        after = f"  after {', '.join(named)}" if named else ""
        lines.append(f"{rail:<{rail_width}}{node.task_id:<{id_width}}  [{', '.join(notes)}]{after}")
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _rails(dag: DAG) -> list[str] | None:
    """A task keeps a lane until its last downstream. `None` if that is too wide."""
    lanes: list[int | None] = []
    remaining = [len(node.task.downstream_task_ids) for node in dag.plan.nodes]
    rails = []
    for node in dag.plan.nodes:
        incoming = [lane for lane, owner in enumerate(lanes) if owner in node.upstream]
        for index in node.upstream:
            remaining[index] -= 1
        ending = [lane for lane in incoming if not remaining[lanes[lane] or 0]]
        own = ending[0] if ending else [*lanes, None].index(None)
        lanes += [None] * (own + 1 - len(lanes))
        if len(lanes) > _MOST_LANES:
            return None
        left, right = min([own, *incoming]), max([own, *incoming])
        cells = []
        for lane, owner in enumerate(lanes):
            side = 0 if lane == left else 2 if lane == right else 1
            if lane == own:
                glyph = "●"
            elif lane in incoming:
                glyph = ("╰┴╯" if lane in ending else "├┼┤")[side]
            else:
                glyph = "│" if owner is not None else "─" if left < lane < right else " "
            cells.append(glyph + ("─" if left <= lane < right else " "))
        rails.append("".join(cells))
        for lane in ending:
            lanes[lane] = None
        lanes[own] = node.index if node.task.downstream_task_ids else None
    return rails

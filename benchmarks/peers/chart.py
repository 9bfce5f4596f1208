"""Real and empty tasks as bars: python -m benchmarks.peers.chart results.json hops.svg"""

import json
import math
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from benchmarks.peers.contenders import DURABLE, FLOOR, MEMORY, OURS
from benchmarks.peers.units import duration

INK = "#768390"  # On a transparent background, this reads on both white and black.
COLOURS = {OURS: "#e8710a", FLOOR: "#76839066"}
PEER_COLOUR = "#4c86c6"
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 11,
    "svg.fonttype": "none",
    "svg.hashsalt": "peers",
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": INK,
    "ytick.color": INK,
}


class Section(NamedTuple):
    workload: str
    figure: str
    title: str
    caption: str

    def time(self, row: dict) -> float:
        return row["figures"].get(self.figure, math.inf)


SECTIONS = [
    Section(
        "real",
        "us_per_task",
        "A real task: wall time a task",
        "A task logs and passes on a Pydantic order. Sharing it is less work than copying it.\n"
        "In brackets, the chain's length. Log scale; shorter is better.",
    ),
    Section(
        "chain",
        "hop_p50_us",
        "An empty task: median time between tasks",
        "In brackets, the chain's length. Log scale; shorter is better.",
    ),
]


def chains_of(rows: list[dict], section: Section, durability: str) -> list[dict]:
    """For each engine, its chain of the length that most engines of the class ran."""
    wanted = durability, section.workload
    chains = [row for row in rows if (row["class"], row["workload"]) == wanted]
    engines = Counter(row["size"] for row in chains)
    chains.sort(key=lambda row: (engines[row["size"]], -row["size"]))
    return sorted({row["label"]: row for row in chains}.values(), key=section.time)


def bar_label(section: Section, row: dict) -> str:
    if row["error"]:
        return "failed"
    label = f"{duration(section.time(row))}  ({row['size']:,})"
    return f"{label}  {row['order']}" if row["order"] else label


def draw_class(axes: Axes, section: Section, title: str, rows: list[dict]) -> None:
    left = axes.get_xlim()[0]
    bars = axes.barh(
        [row["label"] for row in rows],
        [0 if row["error"] else section.time(row) - left for row in rows],
        left=left,
        height=0.66,
        color=[COLOURS.get(row["name"], PEER_COLOUR) for row in rows],
    )
    axes.bar_label(bars, [bar_label(section, row) for row in rows], padding=5, fontsize=10)
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        if row["name"] == OURS:
            label.set(color=COLOURS[OURS], fontweight="bold")
    axes.set_title(title.capitalize(), loc="left", fontweight="bold", fontsize=11)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(lambda value, _: duration(value))
    axes.tick_params(which="both", length=0, pad=6)
    axes.grid(axis="x", color=INK, alpha=0.2)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def draw_section(part: SubFigure, section: Section, classes: dict[str, list[dict]]) -> None:
    heights = [len(chains) for chains in classes.values()]
    rows = [row for chains in classes.values() for row in chains if not row["error"]]
    times = [section.time(row) for row in rows] or [1]
    part.set_facecolor("none")
    part.suptitle(section.title, x=0.015, ha="left", fontweight="bold", fontsize=14)
    panels = part.subplots(len(classes), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    panels[0].set_xscale("log")
    panels[0].set_xlim(10 ** math.floor(math.log10(min(times) / 1.5)), max(times) * 15)
    for axes, (title, chains) in zip(panels, classes.items(), strict=True):
        draw_class(axes, section, title, chains)
    panels[-1].set_xlabel(section.caption, fontsize=10, labelpad=8)


def draw(rows: list[dict]) -> Figure:
    sections = {}
    for section in SECTIONS:
        for durability in MEMORY, DURABLE:
            if chains := chains_of(rows, section, durability):
                sections.setdefault(section, {})[durability] = chains
    heights = [2 + 0.26 * sum(map(len, classes.values())) for classes in sections.values()]
    figure = Figure(figsize=(9, sum(heights)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    parts = figure.subfigures(len(sections), height_ratios=heights, squeeze=False)[:, 0]
    for part, (section, classes) in zip(parts, sections.items(), strict=True):
        draw_section(part, section, classes)
    return figure


def main(results: str, target: str) -> None:
    with matplotlib.rc_context(STYLE):
        figure = draw(json.loads(Path(results).read_text("utf-8"))["rows"])
        figure.savefig(target, transparent=True, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])

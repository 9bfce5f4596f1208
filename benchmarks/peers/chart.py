"""Median hops as bars: python -m benchmarks.peers.chart results.json hops.svg"""

import json
import math
import sys
from collections import Counter
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def hop(row: dict) -> float:
    return row["figures"].get("hop_p50_us", math.inf)


def chains_of(rows: list[dict], durability: str) -> list[dict]:
    """For each engine, its chain of the length that most engines of the class ran."""
    chains = [row for row in rows if (row["class"], row["workload"]) == (durability, "chain")]
    engines = Counter(row["size"] for row in chains)
    chains.sort(key=lambda row: (engines[row["size"]], -row["size"]))
    return sorted({row["label"]: row for row in chains}.values(), key=hop)


def draw_class(axes: Axes, title: str, rows: list[dict]) -> None:
    left = axes.get_xlim()[0]
    bars = axes.barh(
        [row["label"] for row in rows],
        [0 if row["error"] else hop(row) - left for row in rows],
        left=left,
        height=0.66,
        color=[COLOURS.get(row["name"], PEER_COLOUR) for row in rows],
    )
    labels = [
        "failed" if row["error"] else f"{duration(hop(row))}  ({row['size']:,})" for row in rows
    ]
    axes.bar_label(bars, labels, padding=5, fontsize=10)
    for label, row in zip(axes.get_yticklabels(), rows, strict=True):
        if row["name"] == OURS:
            label.set(color=COLOURS[OURS], fontweight="bold")
    axes.set_title(title.capitalize(), loc="left", fontweight="bold", fontsize=12)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(lambda value, _: duration(value))
    axes.tick_params(which="both", length=0, pad=6)
    axes.grid(axis="x", color=INK, alpha=0.2)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def draw(rows: list[dict]) -> Figure:
    classes = {name: chains for name in (MEMORY, DURABLE) if (chains := chains_of(rows, name))}
    heights = [len(chains) for chains in classes.values()]
    hops = [hop(row) for chains in classes.values() for row in chains if not row["error"]] or [1]
    figure = Figure(figsize=(9, 1.6 + 0.3 * sum(heights)), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    panels = figure.subplots(len(classes), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    panels[0].set_xscale("log")
    panels[0].set_xlim(10 ** math.floor(math.log10(min(hops) / 1.5)), max(hops) * 15)
    for axes, (title, chains) in zip(panels, classes.items(), strict=True):
        draw_class(axes, title, chains)
    panels[-1].set_xlabel(
        "Median time between tasks in a chain (its length). Log scale; shorter is better.",
        fontsize=10,
        labelpad=8,
    )
    return figure


def main(results: str, target: str) -> None:
    with matplotlib.rc_context(STYLE):
        figure = draw(json.loads(Path(results).read_text("utf-8"))["rows"])
        figure.savefig(target, transparent=True, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(*sys.argv[1:])

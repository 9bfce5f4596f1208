"""A report as an SVG chart: latency by rate, the METG curve, or else the histogram of hops."""

import math
from collections.abc import Callable
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from asyncflow.bench.figures import Block, Report
from asyncflow.bench.text import title

_WIDTH, _HEIGHT = 820, 440
_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 620, 50, 380
_OURS, _FLOOR, _GRID = "#d95f02", "#4c72b0", "#dddddd"
_DASHES = "none", "7 4", "2 3"

_Lines = dict[str, list[tuple[float, float]]]
"""Points by the name of their line."""


class _Axis(NamedTuple):
    label: str
    ticks: dict[float, str]
    scale: Callable[[float], float] = math.log

    def place(self, value: float, start: float, end: float) -> float:
        low, high = self.scale(min(self.ticks)), self.scale(max(self.ticks))
        return round(start + (end - start) * (self.scale(value) - low) / (high - low), 1)


def _decades(label: str, values: list[float], name: Callable[[float], str]) -> _Axis:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    ticks = [10.0**power for power in range(low, max(high, low + 1) + 1)]
    return _Axis(label, {tick: name(tick) for tick in ticks})


def _time(us: float) -> str:
    return f"{us:g} µs" if us < 1e3 else f"{us / 1e3:g} ms" if us < 1e6 else f"{us / 1e6:g} s"


def _lines(report: Report, is_floor: bool) -> _Lines:
    def side(block: Block) -> Block:
        return dict(block["floor"]) if is_floor else block

    if "rates" in report:
        keys = {" p50": "p50_us", " p99": "p99_us", " p99.9": "p999_us"}
        return {
            name: [(point["rate"], side(point)[key]) for point in report["rates"]]
            for name, key in keys.items()
        }
    if curve := side(report).get("metg_curve"):
        return {"": [(point["granularity_us"], point["efficiency"]) for point in curve]}
    bins = side(report)["histogram"]
    total = sum(each["hops"] for each in bins)
    return {"": [(each["up_to_us"], each["hops"] / total) for each in bins]}


def _axes(report: Report, points: list[tuple[float, float]]) -> tuple[_Axis, _Axis]:
    xs, ys = [x for x, _ in points], [y for _, y in points]
    if "rates" in report:
        return _decades("runs a second", xs, "{:,g}".format), _decades("latency", ys, _time)
    x, y = ("task granularity", "efficiency") if "metg_us" in report else ("hop", "share of hops")
    return _decades(x, xs, _time), _Axis(y, {n / 4: f"{n / 4:.0%}" for n in range(5)}, float)


def to_svg(report: Report) -> str:
    sides = {"asyncflow": _lines(report, False), "bare asyncio": _lines(report, True)}
    across, up = _axes(report, [p for side in sides.values() for ps in side.values() for p in ps])
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}")
    svg.set("style", "font: 13px sans-serif")

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        SubElement(svg, tag, named).text = text

    add("title", title(report))
    add("rect", width=_WIDTH, height=_HEIGHT, fill="white")
    add("text", title(report), x=_LEFT, y=28, font_weight="bold")
    for tick, name in across.ticks.items():
        x = across.place(tick, _LEFT, _RIGHT)
        add("line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM, stroke=_GRID)
        add("text", name, x=x, y=_BOTTOM + 20, text_anchor="middle")
    for tick, name in up.ticks.items():
        y = up.place(tick, _BOTTOM, _TOP)
        add("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke=_GRID)
        add("text", name, x=_LEFT - 8, y=y + 4, text_anchor="end")
    add("text", across.label, x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 44, text_anchor="middle")
    turned = f"translate(22 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    add("text", up.label, transform=turned, text_anchor="middle")
    legend = _TOP
    for (side, lines), colour in zip(sides.items(), (_OURS, _FLOOR), strict=True):
        for (name, points), dashes in zip(lines.items(), _DASHES, strict=False):
            pen = {"stroke": colour, "stroke_width": "2", "stroke_dasharray": dashes}
            spots = [
                (across.place(x, _LEFT, _RIGHT), up.place(y, _BOTTOM, _TOP)) for x, y in points
            ]
            add("polyline", points=" ".join(f"{x},{y}" for x, y in spots), fill="none", **pen)
            for x, y in spots:
                add("circle", cx=x, cy=y, r=3, fill=colour)
            legend += 20
            add("line", x1=_RIGHT + 20, x2=_RIGHT + 48, y1=legend, y2=legend, **pen)
            add("text", side + name, x=_RIGHT + 56, y=legend + 4)
    return tostring(svg, encoding="unicode") + "\n"

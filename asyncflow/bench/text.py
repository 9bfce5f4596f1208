"""A report for people to read."""

import math
from collections.abc import Iterator

from asyncflow.bench.comparing import Change
from asyncflow.bench.figures import Report, figures_of
from asyncflow.core.wording import span

_BAR = 40


def title(report: Report) -> str:
    parts = [report["name"], f"{report['kind']} tasks", report["store"]]
    if report["work_us"]:
        parts.append(f"{span(report['work_us'] / 1e6)} of work")
    if report["payload_bytes"]:
        parts.append(f"{report['payload_bytes']:,} bytes")
    text = ", ".join([*parts, f"{report['repeat']} times"])
    # The name is a user's. Neither a terminal nor XML may be given control characters.
    return "".join(each if each.isprintable() else "?" for each in text)


def to_text(report: Report) -> str:
    rows = [["", "asyncflow", "spread", "bare asyncio", "spread", "ratio"]]
    for label, key, block in figures_of(report):
        row = [label]
        for side in block, block["floor"]:
            ends = [_shown(key, end(side["repetitions"][key], default=None)) for end in (min, max)]
            row += [_shown(key, side[key]), " to ".join(ends)]
        ours, floor = block[key], block["floor"][key]
        rows.append([*row, f"{ours / floor:,.2f}" if ours and floor else "-"])
    details = _rates(report) if "rates" in report else _histogram(report)
    size = f"{report['tasks']:,} tasks and {report['edges']:,} edges"
    return "\n".join([title(report), size, "", *_table(rows), "", *details])


def changes_to_text(changes: list[Change]) -> str:
    rows = [["", "old", "new", "cost", "bare asyncio's cost", ""]]
    for each in changes:
        values = _shown(each.key, each.old), _shown(each.key, each.new)
        costs = f"{each.slowdown - 1:+.0%}", f"{each.floor_slowdown - 1:+.0%}"
        rows.append([each.figure, *values, *costs, "regression" if each.is_regression else "ok"])
    return "\n".join(_table(rows))


def _shown(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    if key.endswith("_us"):
        return span(value / 1e6)
    return f"{value:.0%}" if key == "efficiency" else f"{value:,.{0 if value >= 100 else 1}f}"


def _table(rows: list[list[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        yield "  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip()


def _histogram(report: Report) -> Iterator[str]:
    most = max(each["hops"] for each in report["histogram"])
    for each in report["histogram"]:
        bar = "█" * math.ceil(_BAR * each["hops"] / most)
        yield f"up to {span(each['up_to_us'] / 1e6):>9}  {bar:<{_BAR}} {each['hops']:,}"


def _rates(report: Report) -> Iterator[str]:
    for name, side in ("asyncflow", report), ("bare asyncio", report["floor"]):
        rate = side["takeoff_rate"]
        where = f"at {rate:,g} runs a second" if rate else "at none of these rates"
        alone = span(side["one_run_us"] / 1e6)
        yield f"On {name} one run takes {alone}, and latency takes off {where}."
    for point in report["rates"]:
        start = f"At {point['rate']:,g}/s"
        for name, side in ("asyncflow", point), ("bare asyncio", point["floor"]):
            if side["unsent"]:
                unsent = f"{side['unsent']:,} runs were not sent"
                yield f"{start} {name} was overloaded and {unsent}: its figures are too low."
        if point["runs"] < 1000:
            yield f"{start} only {point['runs']:,} runs were timed, so p99.9 is the slowest one."

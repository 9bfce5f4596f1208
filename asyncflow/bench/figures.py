"""From samples to the figures of a report, which is the document that `--json` prints.

A *block* of a report has figures by key, and each one's values in `repetitions`. The engine's block
holds the floor's, with the same keys, as `floor`.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

Block = dict[str, Any]
Report = dict[str, Any]

HOPS = {"hop_p50_us": 0.5, "hop_p99_us": 0.99}
LATENCIES = {"p50_us": 0.5, "p90_us": 0.9, "p99_us": 0.99, "p999_us": 0.999}
_LABELS = {
    "hop_p50_us": "hop p50",
    "hop_p99_us": "hop p99",
    "tasks_per_second": "tasks a second",
    "efficiency": "efficiency",
    "metg_us": "METG(50%)",
    **{key: f"p{share * 100:g}" for key, share in LATENCIES.items()},
}


class Figure(NamedTuple):
    label: str
    key: str
    block: Block


def figures_of(report: Report) -> Iterator[Figure]:
    for block in [report, *report.get("rates", [])]:
        prefix = "" if block is report else f"at {block['rate']:,g}/s, "
        for key in block["repetitions"]:
            yield Figure(prefix + _LABELS[key], key, block)


def percentile(ascending: Sequence[float], share: float) -> float:
    return ascending[min(int(share * len(ascending)), len(ascending) - 1)]


def add_percentiles(block: Block, shares: Mapping[str, float], samples: list[list[float]]) -> None:
    """Over the samples of all repetitions together, in microseconds."""
    ordered = [sorted(each) for each in samples]
    pooled = sorted(sample for each in ordered for sample in each)
    for key, share in shares.items():
        block[key] = percentile(pooled, share) * 1e6
        values = [percentile(each, share) * 1e6 for each in ordered]
        block.setdefault("repetitions", {})[key] = values


def add_median(block: Block, key: str, values: Sequence[float | None]) -> None:
    """It is `None` unless most repetitions have a value."""
    middle = median(math.inf if value is None else value for value in values)
    block[key] = middle if middle < math.inf else None
    block.setdefault("repetitions", {})[key] = [value for value in values if value is not None]


def histogram(samples: list[list[float]]) -> list[dict[str, float]]:
    """Two bins to each doubling."""
    counts = Counter(
        math.ceil(2 * math.log2(max(hop * 1e6, 1))) for hops in samples for hop in hops
    )
    steps = range(min(counts), max(counts) + 1)
    return [{"up_to_us": 2 ** (step / 2), "hops": counts[step]} for step in steps]

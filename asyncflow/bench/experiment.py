"""What to measure. The fields are the command's options, and all are checked before any run."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from asyncflow.bench.graph import Graph
from asyncflow.bench.patterns import PATTERNS, chain, fan, pattern
from asyncflow.core.errors import ArgumentError

_SIZED = "chain", "fan", "runs"
_KINDS = "async", "def", "bash", "isolated", "process", "dask"
_POOLS = "process", "dask"
_RANGES = {
    "size": (2, 1_000_000),
    "work": (0, 60),
    "payload": (0, 64 * 2**20),
    "workers": (1, 1024),
    "duration": (0.001, 600),
    "repeat": (1, 1000),
}
_MOST_ARRIVALS, _MOST_BYTES = 1_000_000, 4 * 10**9


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Times are in seconds, `payload` is in bytes, and `rates` are runs a second."""

    shape: str | None = None
    size: int | None = None
    width: int | None = None
    steps: int | None = None
    graph: Graph | None = None
    kind: str = "async"
    workers: int | None = None
    store: str = "memory"
    work: float = 0
    payload: int = 0
    metg: bool = False
    rates: Sequence[float] = ()
    duration: float | None = None
    repeat: int = 5

    def __post_init__(self) -> None:
        self._check_values()
        self._check_clashes()
        runs = max([self.runs, *map(self.arrivals, self.rates)])
        if self.payload * len(self.workflow.upstreams) * runs > _MOST_BYTES:
            raise ArgumentError("With this --payload, one repetition would make over 4 GB.")

    def _check_values(self) -> None:
        for name, choices in ("shape", (*_SIZED, *PATTERNS)), ("kind", _KINDS):
            if (value := getattr(self, name)) not in (None, *choices):
                raise ArgumentError(f"--{name} is one of {', '.join(choices)}, not {value!r}.")
        if self.store not in ("memory", "sqlite") and not self.is_on_postgres:
            raise ArgumentError("--store is memory, sqlite or a postgresql:// URL.")
        for name, (least, most) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise ArgumentError(f"--{name} must be from {least:,} to {most:,}, not {value:,}.")
        for rate in self.rates:
            if not 2 <= rate * self.seconds <= _MOST_ARRIVALS:
                raise ArgumentError(
                    f"A --rate of {rate:g} for a --duration of {self.seconds:g} s must come to "
                    f"between 2 and {_MOST_ARRIVALS:,} runs."
                )

    def _check_clashes(self) -> None:
        has_grid = (self.width, self.steps) != (None, None)
        is_pattern, has_work = self.shape in PATTERNS, self.work or self.payload or self.metg
        for clashes, problem in (
            (self.graph and (self.shape or self.size), "--graph takes no --shape or --size."),
            (has_grid and not is_pattern, "--width and --steps need a --shape such as stencil."),
            (self.size and is_pattern, f"{self.shape} takes --width and --steps, not --size."),
            (self.workers and self.kind not in _POOLS, "--workers needs --kind process or dask."),
            (self.kind == "bash" and has_work, "--kind bash takes no --work, --payload or --metg."),
            (self.metg and self.work, "--metg chooses the work itself, so it takes no --work."),
            (self.metg and self.rates, "Give --metg or --rate, not both."),
            (self.duration and not self.rates, "--duration needs --rate."),
        ):
            if clashes:
                raise ArgumentError(problem)

    @cached_property
    def _dimensions(self) -> dict[str, Any]:
        size = width = steps = None
        is_slow = self.kind in ("bash", "isolated", "dask")
        if self.shape in PATTERNS:
            width = 8 if self.width is None else self.width
            steps = (16 if is_slow else 128) if self.steps is None else self.steps
        elif not self.graph:
            size = self.size or (100 if is_slow else 1000)
        shape = "graph" if self.graph else self.shape or "chain"
        return {"shape": shape, "size": size, "width": width, "steps": steps}

    @cached_property
    def workflow(self) -> Graph:
        """The graph of one run."""
        shape, size, width, steps = self._dimensions.values()
        if shape == "runs":
            return fan(2)._replace(name=f"runs of {size:,}")
        if size:
            return chain(size) if shape == "chain" else fan(size)
        return self.graph or pattern(shape, width, steps)

    @property
    def runs(self) -> int:
        """How many a repetition starts at once."""
        return int(self._dimensions["size"]) if self.shape == "runs" else 1

    @property
    def is_on_postgres(self) -> bool:
        return self.store.startswith(("postgresql://", "postgres://"))

    @property
    def has_workers(self) -> bool:
        return self.kind in ("isolated", *_POOLS)

    @property
    def processes(self) -> int:
        return (self.workers or usable_cores()) if self.has_workers else 1

    @property
    def cores(self) -> float:
        """How many the tasks could keep busy. Threads share one, because of the GIL."""
        return min(self.processes, usable_cores(), self.workflow.parallelism * self.runs)

    @property
    def seconds(self) -> float:
        return self.duration or 1.0

    def arrivals(self, rate: float) -> int:
        return round(rate * self.seconds)

    def settings(self) -> dict[str, Any]:
        """What two reports must share to be compared. A store's URL stays out of it."""
        graph = self.workflow
        # Not the weights as they are, since Python's versions round a sum differently.
        outline = graph.upstreams, [round(weight, 6) for weight in graph.weights.values()]
        return self._dimensions | {
            "kind": self.kind,
            "workers": self.processes if self.has_workers else None,
            "store": "postgresql" if self.is_on_postgres else self.store,
            "work_us": round(self.work * 1e6, 3),
            "payload_bytes": self.payload,
            "offered_rates": sorted(set(self.rates)),
            "duration": self.seconds if self.rates else None,
            "graph_digest": hashlib.sha256(ascii(outline).encode()).hexdigest()[:16],
        }


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1

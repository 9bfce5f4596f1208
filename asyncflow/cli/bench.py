"""`asyncflow bench`: hop latency and throughput on this machine."""

import math
import sys
from collections import Counter
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from asyncflow.cli import options, streams
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import span

_BAR = 40


class Shape(StrEnum):
    CHAIN = "chain"
    FAN = "fan"
    RUNS = "runs"


class Kind(StrEnum):
    ASYNC = "async"
    DEF = "def"
    BASH = "bash"


class Where(StrEnum):
    MEMORY = "memory"
    SQLITE = "sqlite"


def bench(
    shape: Annotated[
        Shape, typer.Option(help="`runs` is that many four-task runs at once.")
    ] = Shape.CHAIN,
    size: Annotated[
        int | None,
        typer.Option(min=2, max=1_000_000, metavar="N", help="Default: 1,000, or 100 for Bash."),
    ] = None,
    kind: Annotated[Kind, typer.Option(help="Of task.")] = Kind.ASYNC,
    store: Annotated[
        Where, typer.Option(help="`sqlite` is a scratch file in the working folder.")
    ] = Where.MEMORY,
    repeat: Annotated[int, typer.Option(min=1, max=1000, metavar="N")] = 5,
    as_json: options.AsJson = False,
) -> None:
    """Measure the time from one task to the next, and tasks a second, with idle tasks."""
    import tempfile

    from asyncflow.engine.api.blocking import run_in_new_loop
    from asyncflow.testing import measure_speed

    size, path = size or (100 if kind is Kind.BASH else 1000), None
    with ExitStack() as scratch:
        if store is Where.SQLITE:  # The temporary folder may be in memory, where an fsync is free.
            try:
                folder = tempfile.TemporaryDirectory(dir=".", prefix=".bench-")
            except OSError as error:
                raise AsyncflowError(f"No store can be made here: {error}.") from None
            path = Path(scratch.enter_context(folder), "state.db")
        speed = run_in_new_loop(
            measure_speed(shape.value, size, kind.value, store=path, repeat=repeat)
        )
    p50, p99, bins = speed.percentile(0.5), speed.percentile(0.99), _histogram(speed.hops)
    rate = speed.tasks_per_second
    if as_json:
        given = {"shape": shape, "size": size, "kind": kind, "store": store, "repeat": repeat}
        histogram = [{"up_to_us": bound * 1e6, "hops": count} for bound, count in bins]
        hops = {"hop_p50_us": p50 * 1e6, "hop_p99_us": p99 * 1e6, "histogram": histogram}
        return streams.write_json(sys.stdout, given | hops | {"tasks_per_second": rate})
    print(f"{shape} of {size:,}, {kind} tasks, {store}, {repeat} times\n")
    print(f"hop p50 {span(p50)}, p99 {span(p99)}; {rate:,.0f} tasks a second\n")
    most = max(count for _, count in bins)
    for bound, count in bins:
        bar = "█" * math.ceil(_BAR * count / most)
        print(f"up to {span(bound):>9}  {bar:<{_BAR}} {count:,}")
    return None


def _histogram(hops: list[float]) -> list[tuple[float, int]]:
    """Two bins to each doubling."""
    counts = Counter(math.ceil(2 * math.log2(max(hop * 1e6, 1))) for hop in hops)
    return [(2 ** (step / 2) / 1e6, counts[step]) for step in range(min(counts), max(counts) + 1)]

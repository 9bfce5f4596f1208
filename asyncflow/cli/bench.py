"""`asyncflow bench`: scheduling latency on this machine."""

import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from asyncflow.cli import options, streams
from asyncflow.core.errors import AsyncflowError

_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6}
_BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20}
_SHAPES = (
    "chain (the default), fan, runs (that many four-task runs at once), or a pattern: stencil, "
    "fft, tree, sweep, all-to-all or random."
)
_KINDS = "async (the default), def (in threads), process, or a slow kind: bash, isolated or dask."


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def bench(
    shape: Annotated[str | None, _option("NAME", _SHAPES)] = None,
    size: Annotated[int | None, _option("N", "Default: 1,000, or 100 for slow kinds.")] = None,
    width: Annotated[int | None, _option("N", "Of a pattern. Default: 8.")] = None,
    steps: Annotated[int | None, _option("N", "Default: 128, or 16 for slow kinds.")] = None,
    graph: Annotated[Path | None, _option("FILE", "A WfFormat file or a DAG file.")] = None,
    dag: Annotated[str | None, _option("DAG_ID", "If that file has several.")] = None,
    kind: Annotated[str, _option("NAME", _KINDS)] = "async",
    workers: Annotated[int | None, _option("N", "Processes. Default: one for each core.")] = None,
    store: Annotated[
        str, _option("NAME|URL", "memory (the default), sqlite, or a postgresql:// URL.")
    ] = "memory",
    work: Annotated[str, _option("TIME", "CPU time in each task, such as 200us.")] = "0",
    payload: Annotated[str, _option("BYTES", "What each task passes on, such as 10kB.")] = "0",
    metg: Annotated[
        bool, typer.Option("--metg", help="Find the smallest task that is half useful work.")
    ] = False,
    rate: Annotated[
        list[str] | None, _option("N,...", "Runs a second to offer, such as 100,200,400.")
    ] = None,
    duration: Annotated[
        float | None, _option("SECONDS", "Of each repetition at each rate. Default: 1.")
    ] = None,
    repeat: Annotated[int, _option("N", "Default: 5.")] = 5,
    compare: Annotated[
        Path | None, _option("OLD.json", "Exit with 1 if slower than that report.")
    ] = None,
    plot: Annotated[Path | None, _option("FILE", "Write a chart, as SVG.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """Measure scheduling latency and throughput, beside the same work in bare asyncio."""
    from asyncflow import bench as lab

    out = streams.reserve_stdout()
    if dag and not graph:
        raise AsyncflowError("--dag needs --graph.")
    if plot:
        _check_plot(plot, inputs=[graph, compare])
    experiment = lab.Experiment(
        shape=shape,
        size=size,
        width=width,
        steps=steps,
        graph=lab.read_graph(graph, dag) if graph else None,
        kind=kind,
        workers=workers,
        store=store,
        work=_parse_work(work),
        payload=round(_parse_amount(payload, _BYTES, "--payload takes a size such as 10kB")),
        metg=metg,
        rates=_parse_rates(rate or []),
        duration=duration,
        repeat=repeat,
    )
    old = lab.read_baseline(compare, experiment) if compare else None
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.
    for number in signal.SIGTERM, signal.SIGHUP:  # As after Ctrl-C, the scratch store is removed.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    with _progress_bar() as on_progress:
        report = lab.measure(experiment, on_progress)
    changes = lab.compare(old, report) if old else []
    if as_json:
        comparison = {"comparison": [each._asdict() for each in changes]} if old else {}
        streams.write_json(out, report | comparison)
    else:
        comparison_text = f"\n\n{lab.changes_to_text(changes)}" if old else ""
        print(lab.to_text(report) + comparison_text, file=out, flush=True)
    if plot:
        with _writing(plot):
            plot.write_text(lab.to_svg(report), "utf-8")
    if any(each.is_regression for each in changes):
        raise typer.Exit(1)


def _parse_amount(text: str, units: dict[str, float], expected: str) -> float:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?(\D*)", text.strip())
    if not found or found[2].lower() not in units:
        raise AsyncflowError(f"{expected}, not {text!r}.")
    return float(found[1]) * units[found[2].lower()]


def _parse_work(text: str) -> float:
    # A bare 0.001 is plainly seconds, but a bare 50 hardly is.
    units = _SECONDS | ({"": 1} if re.fullmatch(r"0|0?\.\d+", text) else {})
    return _parse_amount(text, units, "--work takes a time with its unit, such as 200us or 5ms")


def _parse_rates(texts: list[str]) -> list[float]:
    expected = "--rate takes numbers such as 100,200,400"
    return [_parse_amount(each, {"": 1}, expected) for text in texts for each in text.split(",")]


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AsyncflowError(f"The plot {path} cannot be written: {error.strerror}.") from None


def _check_plot(path: Path, inputs: list[Path | None]) -> None:
    with _writing(path):
        if not path.exists():
            path.touch()
            path.resolve().unlink()
        elif any(each and each.exists() and path.samefile(each) for each in inputs):
            raise AsyncflowError(f"The plot would overwrite {path}, which is an input.")
        else:
            path.open("a").close()


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    # It is drawn only when told, since a thread that redraws it would be in the figures.
    bar = Progress(
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    line = bar.add_task("starting", total=None)
    with bar:
        yield lambda stage, done, total: bar.update(
            line, description=stage, completed=done, total=total, refresh=True
        )

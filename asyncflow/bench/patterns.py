"""Generated graphs: a chain, a fan, and the dependency patterns of Task Bench.

A pattern is a grid of `width` columns and `steps` rows. Each task follows some of the row before.
"""

from collections.abc import Callable, Iterable
from random import Random

from asyncflow.bench.graph import Graph, check_size, make_graph
from asyncflow.core.errors import ArgumentError


def _fft(step: int, column: int, width: int) -> Iterable[int]:
    stages = max((width - 1).bit_length(), 1)
    stride = 1 << (step - 1) % stages
    return column - stride, column, column + stride


def _random(step: int, column: int, width: int) -> Iterable[int]:
    draw = Random(column * 3 + step % 3).random
    return [column, *(side for side in (column - 1, column + 1) if draw() < 0.25)]


PATTERNS: dict[str, Callable[[int, int, int], Iterable[int]]] = {
    "stencil": lambda step, column, width: (column - 1, column, column + 1),
    "fft": _fft,
    "tree": lambda step, column, width: (column // 2,),
    "sweep": lambda step, column, width: (column - 1, column),
    "all-to-all": lambda step, column, width: range(width),
    "random": _random,
}
"""The columns that a task follows, where the row before has them."""


def _columns(shape: str, step: int, width: int, steps: int) -> range:
    if shape == "tree":
        return range(min(width, 1 << min(step, width.bit_length())))
    if shape == "sweep":  # A wavefront, which grows from one corner and shrinks to the other.
        first = max(0, width - (steps - step))
        return range(first, first + min(width, step + 1, steps - step))
    return range(width)


def pattern(shape: str, width: int, steps: int) -> Graph:
    """One of `PATTERNS`. The task of step 2 in column 5 is named `t2_5`."""
    if shape not in PATTERNS:
        raise ArgumentError(f"The patterns are {', '.join(PATTERNS)}, not {shape!r}.")
    if width < 1 or steps < 2:
        raise ArgumentError("A pattern needs a width of at least 1, and at least 2 steps.")
    name = f"{shape} of {width:,} by {steps:,}"
    check_size(name, width * steps, width**2 * (steps - 1) if shape == "all-to-all" else 0)
    upstreams, before = {}, range(0)
    for step in range(steps):
        row = _columns(shape, step, width, steps)
        for column in row:
            wanted = PATTERNS[shape](step, column, width)
            upstreams[f"t{step}_{column}"] = [f"t{step - 1}_{n}" for n in wanted if n in before]
        before = row
    return make_graph(name, upstreams)


def chain(size: int) -> Graph:
    upstreams = {f"t{n}": [f"t{n - 1}"] if n else [] for n in range(size)}
    return make_graph(f"chain of {size:,}", upstreams)


def fan(size: int) -> Graph:
    """That many tasks side by side, between a head and a tail."""
    middle = {f"t{n}": ["head"] for n in range(size)}
    return make_graph(f"fan of {size:,}", {"head": [], **middle, "tail": middle})

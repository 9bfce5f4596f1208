"""Telling a regression from noise, between two reports of one experiment."""

import math
import os
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Any, NamedTuple

import msgspec

from asyncflow.bench.experiment import Experiment
from asyncflow.bench.figures import Figure, Report, figures_of
from asyncflow.bench.files import read_json
from asyncflow.core.errors import ArgumentError

_JUDGED = "hop_p50_us", "tasks_per_second", "metg_us", "p50_us"  # Tails vary too much.
_TOLERANCE, _CHANCE = 1.25, 0.01
_FEWEST = 5
"""With fewer repetitions, no result is as unlikely as `_CHANCE`."""
_Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e30)]


class Change(NamedTuple):
    figure: str
    key: str
    old: float
    new: float
    slowdown: float
    """The new cost over the old one."""
    floor_slowdown: float
    is_regression: bool


class _Values(NamedTuple):
    value: _Positive
    floor: _Positive
    repetitions: list[_Positive]


def _judged(report: Report) -> dict[tuple[str, str], _Values]:
    def values(figure: Figure) -> list[Any]:
        _, key, block = figure
        return [block[key], block["floor"][key], block["repetitions"][key]]

    # Past the take-off, latency says how long the overload lasted.
    limit = report.get("takeoff_rate") or math.inf
    return {
        (figure.label, figure.key): msgspec.convert(values(figure), _Values)
        for figure in figures_of(report)
        if figure.key in _JUDGED and None not in values(figure)
        if figure.block.get("rate", 0) < limit
    }


def read_baseline(file: str | os.PathLike[str], experiment: Experiment) -> Report:
    """An earlier report, if this experiment can be compared with it."""
    old: Report = read_json(Path(file))
    settings = experiment.settings()
    try:
        if not _judged(old):
            raise ValueError("it has no figures")
        repeat, theirs = int(old["repeat"]), {key: old[key] for key in settings}
    except (AttributeError, KeyError, TypeError, ValueError, msgspec.ValidationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ArgumentError(f"{file} is not a report of `bench --json`: {cause}.") from None
    theirs["metg"], settings["metg"] = "metg_us" in old, experiment.metg
    for key, ours in settings.items():
        if theirs[key] != ours:
            raise ArgumentError(
                f"{file} is of another experiment: its {key} is {theirs[key]}, not {ours}."
            )
    if min(repeat, experiment.repeat) < _FEWEST:
        raise ArgumentError(
            f"To tell noise apart, both sides need a --repeat of {_FEWEST} or more."
        )
    return old


def compare(old: Report, new: Report) -> list[Change]:
    """A figure has regressed if it is clearly worse, by itself and against its floor."""
    changes = []
    now = _judged(new | {"takeoff_rate": old.get("takeoff_rate")})
    for (label, key), before in _judged(old).items():
        if after := now.get((label, key)):
            sign = -1 if key == "tasks_per_second" else 1
            ours, floor = (after.value / before.value) ** sign, (after.floor / before.floor) ** sign
            costs = ([sign * value for value in each.repetitions] for each in (before, after))
            is_worse = min(ours, ours / floor) > _TOLERANCE and _chance_of_rise(*costs) < _CHANCE
            changes.append(Change(label, key, before.value, after.value, ours, floor, is_worse))
    return changes


def _chance_of_rise(old: list[float], new: list[float]) -> float:
    """The one-sided Mann-Whitney U test, by its normal approximation."""
    if not (pairs := len(old) * len(new)):
        return 1
    falls = sum((b < a) + (b == a) / 2 for a in old for b in new)
    return NormalDist(pairs / 2, math.sqrt(pairs * (len(old) + len(new) + 1) / 12)).cdf(falls)

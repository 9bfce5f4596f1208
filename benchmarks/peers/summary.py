"""From each round's repetitions to a row of medians, and from rows to ratios."""

import math
from statistics import median

from benchmarks.peers.contenders import AIRFLOW, AIRFLOW_FILE, Contender, ours_beside
from benchmarks.peers.workloads import Case

FIGURES = {
    "real": ["us_per_task", "hop_p50_us", "hop_p99_us"],
    "service": ["runs_per_s", "runs_per_cpu_s"],
    "metg": ["metg_us"],
    "chain": ["hop_p50_us", "hop_p99_us", "us_per_task"],
    "fan": ["tasks_per_s"],
    "many": ["runs_per_s"],
}


def is_rate(figure: str) -> bool:
    return figure.endswith(("_per_s", "_per_cpu_s"))


def summarise(contender: Contender, case: Case, rounds: list[dict]) -> dict:
    """A figure is the median of the rounds' medians. One failed round leaves the row with none."""
    errors = [outcome["error"] for outcome in rounds if "error" in outcome]
    row = {
        "label": contender.label,
        "name": contender.name,
        "is_peer": contender.is_peer,
        "class": contender.durability,
        "beside": ours_beside(contender).label,
        "note": contender.note,
        "real_note": contender.real_note,
        "workload": case.workload,
        "size": case.size,
        "error": f"{errors[0]} ({len(errors)} of {len(rounds)} rounds)" if errors else None,
        "figures": {},
        "ranges": {},
        "rounds": rounds,
    }
    if errors:
        return row
    first = rounds[0]["repetitions"][0]
    row["dag_file_sha256"] = first.get("dag_file_sha256")
    row["order"] = first.get("order")
    for figure in first.keys() & {*FIGURES[case.workload], "recorded_after_s"}:
        medians = [_median([each[figure] for each in outcome["repetitions"]]) for outcome in rounds]
        row["figures"][figure] = _median(medians)
        ordered = sorted(medians, key=_or_infinity)
        row["ranges"][figure] = [ordered[0], ordered[-1]]
    return row


def _or_infinity(value: float | None) -> float:
    """A METG that was not reached is worse than any that was."""
    return math.inf if value is None else value


def _median(values: list[float | None]) -> float | None:
    middle = median(map(_or_infinity, values))
    return None if middle == math.inf else middle


def leads(rows: list[dict]) -> list[dict]:
    """How many times better asyncflow is than each other row of the same class and size."""
    return [
        _lead(ours, theirs, figure)
        for theirs in rows
        for ours in rows
        if ours["label"] == theirs["beside"]
        and ours["name"] != theirs["name"]
        and (ours["workload"], ours["size"]) == (theirs["workload"], theirs["size"])
        for figure in FIGURES[theirs["workload"]]
    ]


def airflow_file_lead(rows: list[dict]) -> dict | None:
    chains = {row["label"]: row for row in rows if row["workload"] == "chain"}
    ours, theirs = chains.get(AIRFLOW_FILE.label), chains.get(AIRFLOW.label)
    if not ours or not theirs:
        return None
    lead = _lead(ours, theirs, "hop_p50_us")
    if lead["times"] and ours["dag_file_sha256"] != theirs["dag_file_sha256"]:
        raise RuntimeError("Airflow and asyncflow ran different files")
    return lead


def _lead(ours: dict, theirs: dict, figure: str) -> dict:
    our_figure, their_figure = ours["figures"].get(figure), theirs["figures"].get(figure)
    times = None
    if our_figure and their_figure:
        times = our_figure / their_figure if is_rate(figure) else their_figure / our_figure
    return {key: theirs[key] for key in ("label", "is_peer", "class", "workload", "size")} | {
        "order": theirs.get("order"),
        "figure": figure,
        "ours": our_figure,
        "theirs": their_figure,
        "times": times,
    }

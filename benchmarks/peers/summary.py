"""From each round's repetitions to a row of medians, and from rows to ratios."""

from statistics import median

from benchmarks.peers.contenders import AIRFLOW, AIRFLOW_FILE, OURS_BY_CLASS, Contender
from benchmarks.peers.workloads import Case

FIGURES = {
    "chain": ["hop_p50_us", "hop_p99_us", "us_per_task"],
    "fan": ["tasks_per_s"],
    "many": ["runs_per_s"],
}


def summarise(contender: Contender, case: Case, rounds: list[dict]) -> dict:
    """A figure is the median of the rounds' medians. One failed round leaves the row with none."""
    errors = [outcome["error"] for outcome in rounds if "error" in outcome]
    row = {
        "label": contender.label,
        "name": contender.name,
        "is_peer": contender.is_peer,
        "class": contender.durability,
        "note": contender.note,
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
    for figure in first.keys() & {*FIGURES[case.workload], "recorded_after_s"}:
        medians = [median(each[figure] for each in outcome["repetitions"]) for outcome in rounds]
        row["figures"][figure] = median(medians)
        row["ranges"][figure] = [min(medians), max(medians)]
    return row


def leads(rows: list[dict]) -> list[dict]:
    """How many times better asyncflow is than each other row of the same class and size."""
    return [
        _lead(ours, theirs, figure)
        for theirs in rows
        for ours in rows
        if ours["label"] == OURS_BY_CLASS[theirs["class"]].label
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
        is_rate = figure.endswith("_per_s")
        times = our_figure / their_figure if is_rate else their_figure / our_figure
    return {key: theirs[key] for key in ("label", "is_peer", "class", "workload", "size")} | {
        "figure": figure,
        "ours": our_figure,
        "theirs": their_figure,
        "times": times,
    }

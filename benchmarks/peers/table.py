"""The results as Markdown."""

from benchmarks.peers.contenders import DURABLE, MEMORY
from benchmarks.peers.summary import FIGURES
from benchmarks.peers.units import duration, number

WORKLOADS = {"chain": "Chain of", "fan": "Fan of", "many": "Four-task runs at once"}
HEADINGS = {
    "hop_p50_us": "Median hop",
    "hop_p99_us": "p99 hop",
    "us_per_task": "Wall time a task",
    "tasks_per_s": "Tasks/s",
    "runs_per_s": "Runs/s",
}


def render(results: dict) -> str:
    blocks = ["# asyncflow and its peers", _method(results), "## Ratios", *_ratios(results)]
    for durability in MEMORY, DURABLE:
        if rows := [row for row in results["rows"] if row["class"] == durability]:
            blocks.append(f"## {durability.capitalize()}")
            blocks += [_figures(rows, workload) for workload in WORKLOADS]
            blocks.append(_notes(rows))
    return "\n\n".join(blocks) + "\n"


def _method(results: dict) -> str:
    machine, steal = results["machine"], results["steal_percent"]
    warning = "**A quick run: the sizes are too small to mean anything.**\n\n"
    return (
        f"{warning if results['quick'] else ''}"
        f"{results['date']}, commit {machine['commit']}. {machine['cores']} cores of "
        f"{machine['cpu']} ({machine['architecture']}), {machine['memory_gib']} GiB, "
        f"{machine['system']}, Python {machine['python']}, SQLite {machine['sqlite']}, "
        f"{machine['postgresql'] or 'no PostgreSQL'}. "
        f"CPU steal: {'unknown' if steal is None else f'{steal}%'}.\n\n"
        "Tasks do nothing, and a hop is the time from a task's end to the next one's start. "
        "Defining a graph is not timed. Every repetition checks that each task ran once, after "
        f"its upstreams. A figure is the median of the interleaved rounds ({results['rounds']})."
    )


def _ratios(results: dict) -> list[str]:
    def against_peers(durability: str, figure: str) -> list[dict]:
        return [
            lead
            for lead in results["leads"]
            if lead["is_peer"] and (lead["class"], lead["figure"]) == (durability, figure)
        ]

    lines = [
        _ratio("Chain in memory, wall time a task", lead)
        for lead in against_peers(MEMORY, "us_per_task")
    ]
    for work, figure in ("Durable chain, median hop", "hop_p50_us"), ("Durable fan", "tasks_per_s"):
        leads = against_peers(DURABLE, figure)
        if measured := [lead for lead in leads if lead["times"]]:
            closest = min(measured, key=lambda lead: lead["times"])
            lines.append(_ratio(f"{work}, best peer", closest))
        lines += [_ratio(work, lead) for lead in leads if not lead["times"]]
    if lead := results["airflow_file_lead"]:
        lines.append(_ratio("One Airflow file, unchanged, median hop", lead))
    if not lines:
        return ["No peer was measured beside asyncflow."]
    return [
        "Above 1, asyncflow is ahead. The best peer is the one with the lowest ratio at any size.",
        _table(["Work", "Peer", "Size", "asyncflow", "The peer", "Ratio"], lines),
    ]


def _ratio(work: str, lead: dict) -> list[str]:
    figures = [_figure(lead["figure"], lead[side]) for side in ("ours", "theirs")]
    ratio = number(lead["times"]) if lead["times"] else "-"
    return [work, lead["label"], f"{lead['size']:,}", *figures, ratio]


def _figures(rows: list[dict], workload: str) -> str:
    figures, lines = FIGURES[workload], []
    for row in sorted(rows, key=lambda row: -row["size"]):
        if row["workload"] != workload:
            continue
        cells = [_figure(figure, row["figures"].get(figure)) for figure in figures]
        spread = row["error"] or " to ".join(
            _figure(figures[0], value) for value in row["ranges"][figures[0]]
        )
        if lag := row["figures"].get("recorded_after_s"):
            spread += f"; recorded {number(lag)} s later"
        lines.append([row["label"], f"{row['size']:,}", *cells, spread])
    headings = [HEADINGS[figure] for figure in figures]
    return _table(["Engine", WORKLOADS[workload], *headings, f"{headings[0]}, by round"], lines)


def _notes(rows: list[dict]) -> str:
    notes = {row["label"]: row["note"] for row in rows}
    versions = {
        row["label"]: ", ".join(map(" ".join, outcome["versions"].items()))
        for row in rows
        for outcome in row["rounds"]
        if outcome.get("versions")
    }
    lines = [[label, versions.get(label, "-"), note] for label, note in notes.items()]
    return _table(["Engine", "Version", "Set-up"], lines)


def _figure(figure: str, value: float | None) -> str:
    if value is None:
        return "**failed**"
    return f"{number(value)}/s" if figure.endswith("_per_s") else duration(value)


def _table(headings: list[str], lines: list[list[str]]) -> str:
    rule = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *lines])

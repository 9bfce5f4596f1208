"""The results as Markdown."""

from benchmarks.peers.contenders import DURABLE, MEMORY
from benchmarks.peers.summary import FIGURES, is_rate
from benchmarks.peers.units import duration, number

WORKLOADS = {
    "real": "Real tasks, chain of",
    "service": "Service, runs in flight",
    "metg": "Stencil, tasks",
    "chain": "Empty tasks, chain of",
    "fan": "Empty tasks, fan of",
    "many": "Runs of four empty tasks at once",
}
HEADINGS = {
    "hop_p50_us": "Median hop",
    "hop_p99_us": "p99 hop",
    "us_per_task": "Wall time a task",
    "tasks_per_s": "Tasks/s",
    "runs_per_s": "Runs/s",
    "runs_per_cpu_s": "Runs a processor-second",
    "metg_us": "METG(50%)",
}
EVERY_PEER = [
    ("Real task in memory, wall time a task", MEMORY, "real", "us_per_task"),
    ("Real task, durable, wall time a task", DURABLE, "real", "us_per_task"),
    ("Service, runs a second", DURABLE, "service", "runs_per_s"),
    ("Service, runs a processor-second", DURABLE, "service", "runs_per_cpu_s"),
    ("Empty chain in memory, wall time a task", MEMORY, "chain", "us_per_task"),
]
BEST_PEER = [
    ("Empty durable chain, median hop", DURABLE, "chain", "hop_p50_us"),
    ("Empty durable fan", DURABLE, "fan", "tasks_per_s"),
    ("METG in memory", MEMORY, "metg", "metg_us"),
    ("METG, durable", DURABLE, "metg", "metg_us"),
]


def render(results: dict) -> str:
    blocks = ["# asyncflow and its peers", _method(results), "## Ratios", *_ratios(results)]
    for durability in MEMORY, DURABLE:
        if rows := [row for row in results["rows"] if row["class"] == durability]:
            blocks.append(f"## {durability.capitalize()}")
            for workload in WORKLOADS:
                if its_rows := [row for row in rows if row["workload"] == workload]:
                    blocks.append(_figures(its_rows, workload))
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
        "A real task is given the Pydantic order that the one before returned, logs a line, "
        "yields once if it is async, and returns the order, under a timeout of 30 s. Engines that "
        "share the order between tasks do less work than those that copy it. An empty task does "
        "nothing. A hop is the time from a task's end to the next one's start. METG(50%) is the "
        "wall time a task at which half of one core's time is useful work, on a stencil of width "
        "4. A service's run is four chained tasks on an order, and its processor time is that of "
        "the engine's process, without a database server's.\n\n"
        "Defining a graph is not timed. Every repetition checks that each task ran once, after "
        "its upstreams, and that an order or a service's result came out right. "
        f"A figure is the median of the interleaved rounds ({results['rounds']})."
    )


def _ratios(results: dict) -> list[str]:
    def against_peers(*key: str) -> list[dict]:
        return [
            lead
            for lead in results["leads"]
            if lead["is_peer"] and (lead["class"], lead["workload"], lead["figure"]) == key
        ]

    lines = [_ratio(work, lead) for work, *key in EVERY_PEER for lead in against_peers(*key)]
    for work, *key in BEST_PEER:
        leads = against_peers(*key)
        if measured := [lead for lead in leads if lead["times"]]:
            closest = min(measured, key=lambda lead: lead["times"])
            lines.append(_ratio(f"{work}, best peer", closest))
        lines += [_ratio(work, lead) for lead in leads if not lead["times"]]
    if lead := results["airflow_file_lead"]:
        lines.append(_ratio("One Airflow file, unchanged, median hop", lead))
    if not lines:
        return ["No peer was measured beside asyncflow."]
    return [
        "Above 1, asyncflow is ahead. The best peer is the one with the lowest ratio at any size. "
        "Durable ratios are to asyncflow on SQLite, but that of DBOS on PostgreSQL is to "
        "asyncflow on PostgreSQL.",
        _table(["Work", "Peer", "Size", "asyncflow", "The peer", "Ratio"], lines),
    ]


def _ratio(work: str, lead: dict) -> list[str]:
    figures = [_figure(lead["figure"], lead[side]) for side in ("ours", "theirs")]
    ratio = number(lead["times"]) if lead["times"] else "-"
    return [work, _engine(lead), f"{lead['size']:,}", *figures, ratio]


def _engine(row: dict) -> str:
    return f"{row['label']} (order {row['order']})" if row.get("order") else row["label"]


def _figures(rows: list[dict], workload: str) -> str:
    figures, lines = FIGURES[workload], []
    for row in sorted(rows, key=lambda row: -row["size"]):
        cells = [_figure(figure, row["figures"].get(figure)) for figure in figures]
        spread = row["error"] or " to ".join(
            _figure(figures[0], value) for value in row["ranges"][figures[0]]
        )
        if lag := row["figures"].get("recorded_after_s"):
            spread += f"; recorded {number(lag)} s later"
        lines.append([_engine(row), f"{row['size']:,}", *cells, spread])
    headings = [HEADINGS[figure] for figure in figures]
    return _table(["Engine", WORKLOADS[workload], *headings, f"{headings[0]}, by round"], lines)


def _notes(rows: list[dict]) -> str:
    notes = {row["label"]: [row["note"], row["real_note"] or "-"] for row in rows}
    versions = {
        row["label"]: ", ".join(map(" ".join, outcome["versions"].items()))
        for row in rows
        for outcome in row["rounds"]
        if outcome.get("versions")
    }
    lines = [[label, versions.get(label, "-"), *both] for label, both in notes.items()]
    return _table(["Engine", "Version", "Set-up", "The real task's order and timeout"], lines)


def _figure(figure: str, value: float | None) -> str:
    if value is None:
        return "**not found**" if figure == "metg_us" else "**failed**"
    return f"{number(value)}/s" if is_rate(figure) else duration(value)


def _table(headings: list[str], lines: list[list[str]]) -> str:
    rule = ["---"] * len(headings)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *lines])

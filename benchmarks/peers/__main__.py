"""Measure asyncflow beside its peers. Their environments go in $PEERS_DIR, or else .peers."""

import argparse
import json
import os
import signal
import subprocess
import sys
from collections import defaultdict
from datetime import date
from pathlib import Path
from time import perf_counter

from benchmarks.peers import CHECKOUT, environments, machine, summary, table
from benchmarks.peers.contenders import CONTENDERS, Contender, select
from benchmarks.peers.turns import take_turn

NAMES = sorted({contender.name for contender in CONTENDERS})
ROUNDS = 3
SECONDS_A_CASE = 0.5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument(
        "--only",
        type=lambda text: text.split(","),
        default=NAMES,
        metavar="NAME,...",
        help=f"of {', '.join(NAMES)}",
    )
    parser.add_argument("--quick", action="store_true", help="one round of tiny sizes")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: .peers/results")
    parser.add_argument(
        "--no-install", action="store_true", help="use this interpreter, and draw no chart"
    )
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.only) - set(NAMES)):
        parser.error(f"no such peer: {', '.join(unknown)} (choose from {', '.join(NAMES)})")
    return arguments


def install(names: list[str], home: Path) -> dict[str, Path]:
    pythons = {}
    for name in names:
        try:
            pythons[name] = environments.python_of(name, home)
        except subprocess.CalledProcessError as error:
            print(f"Could not install {name}: {error}", file=sys.stderr)
    return pythons


def measure(
    contenders: list[Contender], pythons: dict[str, Path], quick: bool, home: Path, logs: Path
) -> dict:
    rounds, seconds = (1, 0) if quick else (ROUNDS, SECONDS_A_CASE)
    outcomes, ticks = defaultdict(list), machine.cpu_ticks()
    for number in range(1, rounds + 1):
        for contender in contenders if number % 2 else reversed(contenders):
            start = perf_counter()
            turn = [{"error": "could not be installed"}] * len(contender.cases)
            if python := pythons.get(contender.name):
                log = logs / f"{contender.name}-{contender.config}-{number}.log"
                turn = take_turn(contender, python, seconds, home, log)
            for case, outcome in zip(contender.cases, turn, strict=True):
                outcomes[contender, case].append(outcome)
            status = turn[-1].get("error") or f"{perf_counter() - start:.1f} s"
            print(f"Round {number} of {rounds}, {contender.label}: {status}", file=sys.stderr)
    rows = [summary.summarise(*key, its_rounds) for key, its_rounds in outcomes.items()]
    return {
        "date": date.today().isoformat(),
        "machine": machine.describe(),
        "steal_percent": machine.steal_percent_since(ticks),
        "quick": quick,
        "rounds": rounds,
        "leads": summary.leads(rows),
        "airflow_file_lead": summary.airflow_file_lead(rows),
        "rows": rows,
    }


def main() -> int:
    arguments = parse_arguments()
    for signal_number in signal.SIGTERM, signal.SIGHUP:  # Unwind, so that the servers stop.
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    home = Path(os.environ.get("PEERS_DIR") or CHECKOUT / ".peers").resolve()
    out = (arguments.out or CHECKOUT / ".peers" / "results").resolve()
    for folder in home, out / "logs":
        folder.mkdir(parents=True, exist_ok=True)
    if arguments.no_install:
        pythons = dict.fromkeys(arguments.only, Path(sys.executable))
    else:
        pythons = install([*arguments.only, "chart"], home)

    contenders = select(arguments.only, arguments.quick)
    results = measure(contenders, pythons, arguments.quick, home, out / "logs")

    data, chart = out / "results.json", out / "hops.svg"
    data.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n", "utf-8")
    markdown = table.render(results)
    (out / "results.md").write_text(markdown, "utf-8")
    print(markdown)
    chart.unlink(missing_ok=True)
    if python := pythons.get("chart"):
        command = [python, "-m", "benchmarks.peers.chart", data, chart]
        subprocess.run(command, cwd=CHECKOUT, check=True)
    print(f"Written to {out}", file=sys.stderr)
    return int(any(row["error"] for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())

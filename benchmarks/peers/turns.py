"""A turn: one contender runs its cases in a new process, with nothing else of ours running."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks import postgres
from benchmarks.peers import CHECKOUT, machine
from benchmarks.peers.contenders import Contender
from benchmarks.peers.processes import process_tree

TIMEOUT = 180
# Nothing else is inherited, so no setting can point a peer at a real server.
INHERITED = "PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH"


def take_turn(
    contender: Contender, python: Path, seconds: float, home: Path, log: Path
) -> list[dict]:
    """For each case, its repetitions or an error."""
    # Not in the temporary folder, which may be in memory, where an fsync is free.
    with tempfile.TemporaryDirectory(dir=home, prefix="state-") as folder:
        report = Path(folder, "report.jsonl")
        report.touch()
        ticks = machine.cpu_ticks()
        try:
            status = _run_worker(contender, python, seconds, report, log)
            error = f"failed with status {status}, see logs/{log.name}"
        except subprocess.TimeoutExpired:
            error = f"timed out after {TIMEOUT} s"
        except (OSError, subprocess.CalledProcessError) as failure:
            error = f"did not start: {failure}"
        steal = {"steal_percent": machine.steal_percent_since(ticks)}
        outcomes = [json.loads(line) | steal for line in report.read_text().splitlines()]
    return outcomes + [{"error": error}] * (len(contender.cases) - len(outcomes))


def _run_worker(contender: Contender, python: Path, seconds: float, report: Path, log: Path) -> int:
    order = {
        "name": contender.name,
        "config": contender.config,
        "cases": contender.cases,
        "seconds": seconds,
        "report": str(report),
    }
    command = [python, "-m", "benchmarks.peers.worker", json.dumps(order)]
    folder = report.parent
    environment = {name: os.environ[name] for name in INHERITED if name in os.environ}
    environment |= {"HOME": str(folder), "PYTHONPATH": str(CHECKOUT), "DO_NOT_TRACK": "1"}
    with ExitStack() as stack:
        if contender.needs_postgres:
            environment["POSTGRES_URL"] = stack.enter_context(postgres.scratch_server(folder)).url
        output = stack.enter_context(log.open("w"))
        worker = process_tree(command, cwd=folder, env=environment, stdout=output, stderr=output)
        return stack.enter_context(worker).wait(TIMEOUT)

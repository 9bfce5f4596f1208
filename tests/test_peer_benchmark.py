"""The harness that compares asyncflow with its peers works, and its checks can fail."""

import json
import os
import subprocess
import sys
import time

import pytest

from benchmarks.peers import contenders, summary, table, worker
from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.processes import process_tree
from benchmarks.peers.workloads import Case, CheckFailed, body
from tests.support import ROOT, is_alive


def run_harness(folder, only):
    options = ["--quick", "--no-install", "--only", only, "--out", folder]
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.peers", *options],
        cwd=ROOT,
        env=os.environ | {"PEERS_DIR": str(folder)},
        capture_output=True,
        text=True,
        timeout=100,
    )
    return process, json.loads((folder / "results.json").read_text("utf-8"))


def test_a_quick_run_measures_asyncflow_and_the_floor(tmp_path):
    process, results = run_harness(tmp_path, "asyncflow,floor")
    assert process.returncode == 0, process.stderr
    assert len(results["rows"]) == 4 * 3 + 1
    markdown = (tmp_path / "results.md").read_text("utf-8")
    for row in results["rows"]:
        assert row["figures"].keys() == set(summary.FIGURES[row["workload"]])
        assert f"| {row['label']} | {row['size']} |" in markdown
    assert not list(tmp_path.glob("state-*"))


def test_a_peer_that_fails_is_shown(tmp_path):
    process, results = run_harness(tmp_path, "dagster")  # It is not installed here.
    assert process.returncode == 1
    assert all("failed" in row["error"] for row in results["rows"])
    assert "| Dagster | 5 | **failed** |" in table.render(results)


@pytest.mark.parametrize(
    ("calls", "complaint"),
    [
        ("head t1", "1 missing and 0 extra"),
        ("head t1 t1 t2", "0 missing and 1 extra"),
        ("head t1 t1", "1 missing and 1 extra"),
        ("head t2 t1", "before its upstream"),
    ],
)
async def test_an_engine_that_cheats_fails_the_check(calls, complaint):
    def run(run_id):
        for name in calls.split():
            body(run_id, name)

    with pytest.raises(CheckFailed, match=complaint):
        await worker.repetition(Adapter("cheat"), Case("chain", 3), run)


def test_every_size_of_a_peer_has_a_ratio():
    everyone = contenders.select([each.name for each in contenders.CONTENDERS], quick=False)
    rows = []
    for contender in everyone:
        cost = 4 if contender.is_peer else 1
        figures = dict.fromkeys(summary.FIGURES["chain"], cost)
        figures |= {"tasks_per_s": 1 / cost, "runs_per_s": 1 / cost}
        for case in contender.cases:
            rows.append(summary.summarise(contender, case, [{"repetitions": [figures]}]))
    leads = [lead for lead in summary.leads(rows) if lead["is_peer"]]
    assert {(lead["label"], lead["workload"], lead["size"], lead["times"]) for lead in leads} == {
        (row["label"], row["workload"], row["size"], 4) for row in rows if row["is_peer"]
    }
    assert summary.airflow_file_lead(rows)["times"] == 4


def test_a_descendant_that_left_the_process_group_is_stopped():
    script = (
        "import subprocess; child = subprocess.Popen(['sleep', '60'], start_new_session=True); "
        "print(child.pid, flush=True); child.wait()"
    )
    tree = process_tree([sys.executable, "-c", script], stdout=subprocess.PIPE)
    with tree as process, process.stdout:
        child = int(process.stdout.readline())
    deadline = time.monotonic() + 10
    while is_alive(child):
        assert time.monotonic() < deadline

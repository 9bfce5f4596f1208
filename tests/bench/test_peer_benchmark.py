"""The harness that compares asyncflow with its peers works, and its checks can fail."""

import copy
import json
import os
import subprocess
import sys
import time

import pytest

from asyncflow.bench import pattern
from benchmarks.peers import contenders, granularity, orders, service, summary, table, worker
from benchmarks.peers.adapters.base import Adapter
from benchmarks.peers.processes import process_tree
from benchmarks.peers.workloads import Case, CheckFailed, body, check_work, set_work, sinks
from tests.support import ROOT, is_alive


@pytest.fixture(autouse=True)
def no_work_is_left_set():
    yield
    set_work(0)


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


def test_a_quick_run_measures_asyncflow_and_the_floor(tmp_path, postgres_programs):
    process, results = run_harness(tmp_path, "asyncflow,floor")
    assert process.returncode == 0, process.stderr
    assert len(results["rows"]) == 5 * 5 + 1 + 2
    markdown = (tmp_path / "results.md").read_text("utf-8")
    for row in results["rows"]:
        assert row["figures"].keys() == set(summary.FIGURES[row["workload"]])
        order = " (order copied)" if row["workload"] == "real" else ""
        assert f"| {row['label']}{order} | {row['size']} |" in markdown
    assert markdown.index("Real tasks, chain of") < markdown.index("Empty tasks, chain of")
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


async def real_chain(hand_over):
    def run(run_id):
        order = None
        for name in "head", "t1", "t2":
            order = hand_over(orders.real_body(run_id, name, order))
        return order

    return await worker.repetition(Adapter("stand-in"), Case("real", 3), run)


async def test_sharing_an_order_is_told_from_copying_it():
    assert (await real_chain(lambda order: order))["order"] == "shared"
    assert (await real_chain(copy.deepcopy))["order"] == "copied"


def lose_the_lines(order):
    order.lines.clear()
    return order


@pytest.mark.parametrize("hand_over", [lambda _: None, dict, lose_the_lines])
async def test_an_order_that_is_lost_or_changed_fails_the_check(hand_over, monkeypatch):
    monkeypatch.setattr(orders, "ORDER", orders.new_order())
    with pytest.raises(CheckFailed, match="the first one's order"):
        await real_chain(hand_over)


async def serve(steps=service.STEPS):
    value = orders.ORDER
    for step in steps:
        value = await step(value)
    return value


async def test_a_service_counts_its_runs():
    assert (await service.under_load(serve, 3, seconds=0))["runs"] == 3


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        (service.STEPS[:-1], "wrong result"),
        (service.STEPS[1:], "made the calls"),
        ((service.check, *service.STEPS), "made the calls"),
    ],
)
async def test_a_service_that_cheats_fails_the_check(steps, complaint):
    with pytest.raises(CheckFailed, match=complaint):
        await service.under_load(lambda: serve(steps), 3, seconds=0)


def test_the_stencil_is_that_of_asyncflow_bench():
    graph = contenders.stencil(5).graph()
    assert graph == pattern("stencil", 4, 5).upstreams
    assert sinks(graph) == ["t4_0", "t4_1", "t4_2", "t4_3"]


async def test_a_task_that_skips_its_work_fails_the_check():
    class Skipper(Adapter):
        def take_stamps(self):
            return [(self.run_id, "head", 0, 1000), (self.run_id, "t1", 2000, 2001)]

        def run(self, run_id):
            self.run_id = run_id

    skipper = Skipper("cheat")
    with pytest.raises(CheckFailed, match="less than its work"):
        await worker.repetition(skipper, Case("chain", 2), skipper.run, work=1e-6)
    check_work([("run", "head", 0, 1000)], 1e-6)


async def test_metg_is_twice_a_fixed_overhead():
    async def wall_time(work):
        return 8 * (work + 100e-6)

    assert (await granularity.metg(wall_time, 8))["metg_us"] == pytest.approx(200)


@pytest.mark.parametrize(("found", "wanted"), [([1, None, 2], 2), ([1, None, None], None)])
def test_a_metg_that_was_not_reached_counts_as_the_worst(found, wanted):
    rounds = [{"repetitions": [{"metg_us": each}]} for each in found]
    row = summary.summarise(contenders.OURS_IN_MEMORY, contenders.stencil(2), rounds)
    assert (row["figures"], row["ranges"]) == ({"metg_us": wanted}, {"metg_us": [1, None]})


def rows_of_everyone(cost_of):
    rows = []
    for contender in contenders.select([each.name for each in contenders.CONTENDERS], quick=False):
        cost = cost_of(contender)
        for case in contender.cases:
            names = summary.FIGURES[case.workload]
            figures = {name: 1 / cost if name.endswith("_s") else cost for name in names}
            rows.append(summary.summarise(contender, case, [{"repetitions": [figures]}]))
    return rows


def test_every_size_of_a_peer_has_a_ratio():
    rows = rows_of_everyone(lambda contender: 4 if contender.is_peer else 1)
    leads = [lead for lead in summary.leads(rows) if lead["is_peer"]]
    assert {(lead["label"], lead["workload"], lead["size"], lead["times"]) for lead in leads} == {
        (row["label"], row["workload"], row["size"], 4) for row in rows if row["is_peer"]
    }
    assert summary.airflow_file_lead(rows)["times"] == 4


def test_dbos_on_postgres_is_set_beside_asyncflow_on_postgres():
    rows = rows_of_everyone(
        lambda contender: 2 if contender.label == "asyncflow, PostgreSQL" else 1
    )
    assert {lead["label"] for lead in summary.leads(rows) if lead["times"] != 1} == {
        "DBOS, PostgreSQL"
    }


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

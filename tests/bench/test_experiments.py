"""Real, small experiments, through the Python API and the command."""

import asyncio
import json
import os
import pty
import signal
import subprocess
from contextlib import suppress
from xml.etree import ElementTree

import psycopg
import pytest

from asyncflow import AsyncflowError, Engine
from asyncflow.bench import Experiment, make_graph, measure, read_baseline, to_svg, to_text
from asyncflow.testing import measure_speed
from tests.support import COMMAND, ROOT, command, wait_until, write

SVG = "{http://www.w3.org/2000/svg}"


def hops_in(block):
    return sum(each["hops"] for each in block["histogram"])


@pytest.mark.parametrize(
    ("kind", "store"),
    [
        ("async", "sqlite"),
        ("def", "memory"),
        ("isolated", "memory"),
        ("process", "sqlite"),
        ("dask", "memory"),
    ],
)
def test_each_kind_does_its_work_on_both_sides(kind, store, tmp_path):
    workers = ("--workers", 1) if kind in ("process", "dask") else ()
    grid = "--shape", "stencil", "--width", 2, "--steps", 3, "--repeat", 2
    each_task = "--work", "1ms", "--payload", "2kB", "--kind", kind, *workers
    words = "bench", *grid, *each_task, "--store", store, "--json"
    result = command(*words, cwd=tmp_path, TMPDIR=str(tmp_path))
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert [report[key] for key in ("tasks", "edges", "payload_bytes")] == [6, 8, 2000]
    assert report["machine"]["cores"] >= 1
    for side in report, report["floor"]:
        assert hops_in(side) == 2 * 4
        assert len(side["repetitions"]["hop_p50_us"]) == 2
        assert 0 < side["efficiency"] <= 1  # It could be more only if the work were not done.
    assert not list(tmp_path.glob("*bench-*"))


def test_an_engine_that_runs_tasks_twice_gives_no_figures(monkeypatch):
    async def twice(engine, dag, **options):
        await once(engine, dag, **options)
        return await once(engine, dag, **options)

    once = Engine.run
    monkeypatch.setattr(Engine, "run", twice)
    with pytest.raises(AsyncflowError, match="ran twice"):
        measure(Experiment(size=2))


def test_a_sweep_of_rates():
    stages = set()
    experiment = Experiment(size=3, rates=[400, 200], duration=0.02, repeat=2)
    report = measure(experiment, lambda stage, done, total: stages.add(stage))
    assert [(each["rate"], each["runs"]) for each in report["rates"]] == [(200, 8), (400, 16)]
    for side in report["rates"][0], report["rates"][0]["floor"]:
        assert 0 < side["p50_us"] <= side["p90_us"] <= side["p99_us"] <= side["p999_us"]
    assert {"hops", "400 runs a second"} < stages
    assert "at 400/s, p99.9" in to_text(report)
    assert len(ElementTree.fromstring(to_svg(report)).findall(f"{SVG}polyline")) == 6


def test_metg_has_a_curve_on_both_sides():
    report = measure(Experiment(shape="tree", width=4, steps=4, metg=True, repeat=1))
    for side in report, report["floor"]:
        reaches_half = any(each["efficiency"] >= 0.5 for each in side["metg_curve"])
        assert (side["metg_us"] is not None) == reaches_half
    assert "METG(50%)" in to_text(report)
    assert "task granularity" in to_svg(report)


def test_a_user_s_text_stays_text():
    graph = make_graph("<script>&\x1b\udc80", {"a b": [], "{{ c }}": ["a b"]})
    chart = ElementTree.fromstring(to_svg(measure(Experiment(graph=graph, repeat=1))).encode())
    assert chart.find(f"{SVG}title").text.startswith("<script>&??, ")
    assert not list(chart.iter(f"{SVG}script"))


def test_a_dag_file_is_plotted_and_none_of_its_tasks_runs(tmp_path):
    text = """
        from asyncflow import DAG, BashOperator

        print("loading")
        with DAG("mine"):
            first, second = (BashOperator(task_id=name, bash_command="exit 1") for name in "ab")
            first >> second
    """
    plot = tmp_path / "hops.svg"
    result = command("bench", "--graph", write(tmp_path / "mine.py", text), "--plot", plot)
    assert result.returncode == 0
    assert result.stdout.startswith("mine, async tasks, memory, 5 times\n2 tasks")
    assert len(ElementTree.parse(plot).findall(f"{SVG}polyline")) == 2


@pytest.fixture(scope="module")
def baseline():
    return json.dumps(measure(Experiment(size=5)))


@pytest.mark.parametrize(("factor", "code"), [(1e6, 0), (1e-6, 1)])
def test_only_a_regression_exits_with_1(factor, code, baseline, tmp_path):
    old = json.loads(baseline)
    for key, scale in ("hop_p50_us", factor), ("tasks_per_second", 1 / factor):
        old[key] *= scale
        old["repetitions"][key] = [value * scale for value in old["repetitions"][key]]
    result = command("bench", "--size", 5, "--compare", write(tmp_path / "old", json.dumps(old)))
    assert (result.returncode, result.stdout.count("regression")) == (code, 2 * code)


@pytest.mark.parametrize(
    ("edit", "options", "cause"),
    [
        ({}, {"kind": "def"}, "its kind is async, not def"),
        ({}, {"metg": True}, "its metg is False"),
        ({}, {"repeat": 4}, "--repeat of 5 or more"),
        ({"floor": {}}, {}, "it lacks 'hop_p50_us'"),
        ({"hop_p50_us": "quick"}, {}, "not a report"),
        ({"repetitions": {}}, {}, "not a report"),
    ],
)
def test_a_baseline_must_fit(edit, options, cause, baseline, tmp_path):
    path = write(tmp_path / "old.json", json.dumps(json.loads(baseline) | edit))
    with pytest.raises(AsyncflowError, match=cause):
        read_baseline(path, Experiment(size=5, **options))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shape": "ring"}, "--shape is one of chain"),
        ({"store": "state.db"}, "--store is memory"),
        ({"size": 1}, "--size must be from 2"),
        ({"work": float("nan")}, "--work must be"),
        ({"width": 4}, "need a --shape"),
        ({"shape": "fft", "size": 8}, "not --size"),
        ({"shape": "fft", "steps": 1}, "at least 2 steps"),
        ({"shape": "all-to-all", "width": 10_000}, "too large"),
        ({"graph": make_graph("two", {"a": [], "b": ["a"]}), "shape": "fan"}, "--graph takes no"),
        ({"workers": 2}, "--workers needs"),
        ({"kind": "bash", "payload": 1}, "bash takes no"),
        ({"metg": True, "work": 1}, "chooses the work"),
        ({"metg": True, "rates": [10]}, "not both"),
        ({"duration": 1}, "needs --rate"),
        ({"rates": [0]}, "between 2 and"),
        ({"payload": 10**7}, "over 4 GB"),
    ],
)
def test_a_wrong_experiment_is_refused(options, cause):
    with pytest.raises(AsyncflowError, match=cause):
        Experiment(**options)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--work", "50"], "with its unit"),
        (["--rate", "10,fast"], "not 'fast'"),
        (["--plot", ROOT / "no" / "such.svg"], "cannot be written: No such file"),
        (["--plot", "old.json", "--compare", "old.json"], "would overwrite"),
        (["--store", "postgresql://me:hunter2@x@127.0.0.1/db"], "write @ as %40"),
    ],
)
def test_the_command_refuses_before_it_measures(words, cause, tmp_path):
    write(tmp_path / "old.json", "{}")
    result = command("bench", "--work", "60s", *words, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr and "hunter2" not in result.stderr


def contents(url):
    with psycopg.connect(url) as db:
        names = "SELECT datname FROM pg_database UNION SELECT nspname FROM pg_namespace"
        return set(db.execute(names))


def test_nothing_is_left_in_postgres(database):
    before = contents(database)
    report = measure(Experiment(size=3, payload=100, store=database, repeat=1))
    assert (report["store"], hops_in(report)) == ("postgresql", 2)
    assert contents(database) == before


def test_nor_after_a_signal(database, spawn):
    before = contents(database)
    process = spawn(
        COMMAND, "bench", "--size", 3, "--rate", 5, "--duration", 600, "--store", database
    )
    wait_until(lambda: contents(database) != before)
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert contents(database) == before


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    words, env = [*COMMAND, "bench", "--size", "2", "--json"], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        drawn = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while more := terminal.read(4096):
                drawn += more
        assert json.load(process.stdout)["size"] == 2
    assert b"hops" in drawn and b"100%" in drawn


def test_measure_speed_uses_the_store_that_it_is_given(store_file):
    speed = asyncio.run(measure_speed("fan", 3, store=store_file, repeat=2))
    assert len(speed.hops) == 8 and speed.percentile(1) == max(speed.hops)
    assert store_file.exists()

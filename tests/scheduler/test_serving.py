"""A folder that changes, and the commands."""

import asyncio
import gc
import json
import shutil
import signal
import socket
import sys
import weakref
import zipfile
from contextlib import asynccontextmanager
from datetime import datetime
from types import ModuleType

import httpx
import pytest

from asyncflow import (
    DAG,
    DagFolder,
    DefinitionError,
    EmptyOperator,
    Engine,
    Scheduler,
    Setting,
    Store,
    StoreError,
    backfill,
    load_dags,
    task,
)
from asyncflow.store.codec import classes
from tests.support import COMMAND, command, eventually, virtually, wait_until, write


def dag_text(dag_id, description='"v1"', head="", options=""):
    return (
        f"from asyncflow import DAG, Variable, task\n{head}\n"
        f'with DAG("{dag_id}", {description}, {options}):\n'
        '    task(lambda dag: dag.description, task_id="say")()\n'
    )


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "dags").mkdir()
    return tmp_path / "dags"


@asynccontextmanager
async def serving(folder, store=None, **options):
    async with (
        Engine(store=store) as engine,
        Scheduler(engine) as scheduler,
        DagFolder(scheduler, folder, **options) as files,
    ):
        yield scheduler, files


def says(scheduler, dag_id, text):
    return eventually(lambda: getattr(scheduler.dags.get(dag_id), "description", None) == text)


async def test_a_file_is_reloaded_with_whatever_it_read(folder, store):
    write(folder / "served_lib" / "words.py", 'WORD = "v1"')
    for name in ("one", "two"):
        write(folder / f"{name}.py", dag_text(name, "WORD", "from served_lib.words import WORD"))
    write(folder / "var.py", dag_text("var", 'Variable.get("word")'))
    async with serving(folder, store) as (scheduler, files):
        assert "`word` does not exist" in str(files.errors[str(folder / "var.py")])
        write(folder / "served_lib" / "words.py", 'WORD = "v2"')
        await says(scheduler, "one", "v2"), await says(scheduler, "two", "v2")
        for word in ("first", "second"):
            Store(store).put("variable", {"word": Setting(word)})
            await says(scheduler, "var", word)
        write(folder / "one.py", dag_text("renamed"))
        await says(scheduler, "renamed", "v1")
        write(folder / ".airflowignore", "two.py")
        (folder / "var.py").unlink()
        await eventually(lambda: list(scheduler.dags) == ["renamed"])
        assert not files.errors


async def test_a_file_that_is_old_is_reloaded_before_a_run(folder, monkeypatch):
    write(folder / "env.py", dag_text("env", 'os.environ["WORD"]', "import os"))
    monkeypatch.setenv("WORD", "v1")
    for max_age, expected in [(3600, "v1"), (0, "v2")]:
        async with serving(folder, max_age=max_age) as (scheduler, _):
            with monkeypatch.context() as later:
                later.setenv("WORD", "v2")
                assert (await scheduler.engine.run(scheduler.dags["env"])).result("say") == expected


async def test_dags_follow_the_config_file_that_they_are_built_from(folder, tmp_path):
    names = write(tmp_path / "names.txt", "a b")
    code = f"""
        from pathlib import Path
        from airflow.sdk import DAG
        for name in Path({str(names)!r}).read_text().split():
            with DAG(name): pass
    """
    write(folder / "make.py", code)
    async with serving(folder, max_age=0.1) as (scheduler, _):
        await eventually(lambda: sorted(scheduler.dags) == ["a", "b"])
        write(names, "b c")
        await eventually(lambda: sorted(scheduler.dags) == ["b", "c"])


async def test_a_zip_is_served_with_its_own_modules_and_is_followed(folder, store):
    def pack(word):
        with zipfile.ZipFile(folder / "draft", "w") as archive:
            archive.writestr("zipped_lib/words.py", f"WORD = {word!r}")
            head = "from zipped_lib.words import WORD"
            archive.writestr(
                "z.py", dag_text("z", "WORD", head).replace("asyncflow", "airflow.sdk")
            )
        (folder / "draft").replace(folder / "packed.zip")

    pack("v1")
    async with serving(folder, store) as (scheduler, _):
        for word in "v1", "v2":
            pack(word)
            await says(scheduler, "z", word)
            assert (await scheduler.engine.run(scheduler.dags["z"])).result("say") == word


@pytest.mark.parametrize("schedule", ['"0 0 * * *"', "timedelta(1)"])
async def test_a_new_schedule_begins_at_since_even_after_a_restart(folder, store, schedule):
    head = "from datetime import datetime, timedelta"
    dates = "start_date=datetime(2020, 1, 1), end_date=datetime(2024, 1, 5)"
    write(
        folder / "d.py",
        dag_text("d", head=head, options=f"schedule={schedule}, catchup=True, {dates}"),
    )
    for since, wanted in (None, 1466), ("2024-01-02T12:00", 3):
        async with (
            Engine(store=store) as engine,
            Scheduler(engine, since=since) as scheduler,
            DagFolder(scheduler, folder),
        ):
            await says(scheduler, "d", "v1")
            assert (await scheduler.overdue("d")).runs == wanted
    async with serving(folder, store, unpause=True) as (scheduler, _):
        await says(scheduler, "d", "v1")
        await scheduler.join()
        runs = await scheduler.engine.store.alist_runs()
        assert sorted(run.run_id[:21] for run in runs) == [
            f"scheduled__2024-01-0{d}" for d in "345"
        ]
        assert (await scheduler.overdue("d")).runs == 0


async def test_a_bad_file_is_reported_and_stops_nothing_else(folder):
    heads = {"broken": "1 / 0", "exits": "raise SystemExit(3)", "spins": "while True: pass"}
    for name, head in heads.items():
        write(folder / f"{name}.py", dag_text(name, head=head))
    write(folder / "z_good.py", dag_text("good"))
    write(folder / "z_twin.py", dag_text("good", '"v2"'))
    async with serving(folder, load_timeout=0.5) as (scheduler, files):
        await eventually(lambda: len(files.errors) == 4)
        await says(scheduler, "good", "v1")
        errors = [
            str(files.errors[path]).removeprefix(f"{folder}/") for path in sorted(files.errors)
        ]
        assert errors[:3] == [
            "broken.py:2: ZeroDivisionError: division by zero",
            "exits.py:2: SystemExit: 3",
            "spins.py:2: It was still loading after 0.5 s.",
        ]
        assert "used twice" in errors[3]
        write(folder / "spins.py", dag_text("spins"))
        await says(scheduler, "spins", "v1")


async def test_a_file_that_never_ends_is_stopped_outside_the_libraries_that_it_calls(folder):
    note = folder / "where.txt"
    text = f"""
        import asyncflow, copy, pathlib
        try:
            while True:
                copy.copy([sum(range(9)), sum(range(9))])
        except BaseException as error:
            pathlib.Path({str(note)!r}).write_text(f"{{error.__traceback__.tb_next}}.")
            raise
        """
    write(folder / "spins.py", text)
    async with serving(folder, load_timeout=0.2):
        await eventually(lambda: note.exists() and note.read_text())
    assert note.read_text() == "None."


async def test_a_new_dag_is_paused_unless_it_or_the_caller_says_otherwise(folder, store, caplog):
    said = {"silent": None, "eager": False, "shy": True, "chosen": None}
    for name, value in said.items():
        options = f'schedule="@yearly", is_paused_upon_creation={value}'
        write(folder / f"{name}.py", dag_text(name, options=options))
    for unpause, active in [(False, ["eager"]), (True, ["silent", "eager"])]:
        async with serving(folder, store, unpause=unpause) as (scheduler, _):
            assert [name for name in said if not scheduler.status(name).is_paused] == active
            await scheduler.pause("chosen")
    assert "Paused: `silent`" in caplog.text


DAILY = """
    import os
    from datetime import datetime
    from airflow import DAG
    from airflow.operators.python import PythonOperator

    def work(ds):
        with open(os.path.join(os.path.dirname(__file__), "ledger"), "a") as ledger:
            print(ds[-2:], file=ledger)
        assert ds[-2:] != os.environ.get("BAD_DAY")
        if ds[-2:] == os.environ.get("LAST_DAY"):
            os.kill(os.getpid(), 15)

    dates = {"start_date": datetime(2024, 1, 1), "end_date": datetime(2024, 1, 5)}
    with DAG("daily", schedule_interval="@daily", max_active_runs=1, **dates):
        PythonOperator(task_id="work", python_callable=work)
"""


def answer(*words, **env):
    return json.loads(command(*words, "--json", **env).stdout)


def ledger(folder):
    days = (folder / "ledger").read_text().split()
    (folder / "ledger").write_text("")
    return days


def test_serve_and_the_commands_beside_it(folder, spawn):
    write(folder / "daily.py", DAILY)
    write(
        folder / "unclear.py",
        DAILY.replace("schedule_interval", "schedule").replace('"daily"', '"unclear"'),
    )
    assert [row["paused"] for row in answer("dags", "list", folder)] == [True, True]
    assert command("dags", "unpause", "daily").returncode == 2
    server = spawn([*COMMAND, "serve", folder])
    ended = (
        event["run_id"]
        for event in map(json.loads, server.stdout)
        if (event["event"], event["state"]) == ("run", "success")
    )
    while len(rows := answer("dags", "list")) < 2:
        assert server.poll() is None
    assert (rows[0]["dialect"], rows[0]["schedule"]) == ("airflow 2", "0 0 * * *")
    assert "--airflow-version" in rows[1]["problem"]
    assert answer("dags", "next", "daily", "-n", 2)[1]["run_after"] == "2024-01-03T00:00:00+00:00"
    answer("dags", "trigger", "daily", "--run-id", "mine", "--logical-date", "2024-01-02")
    assert next(ended) == "mine"
    assert answer("dags", "next", "daily", "-n", 2)[1]["run_after"] == "2024-01-04T00:00:00+00:00"
    assert answer("dags", "unpause", "daily") == {"dag_id": "daily", "paused": False, "overdue": 4}
    assert [next(ended)[:21] for _ in range(4)] == [f"scheduled__2024-01-0{d}" for d in "1345"]
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0
    assert ledger(folder) == ["02", "01", "03", "04", "05"]


def test_serve_reports_a_dags_callback_that_raises(folder, spawn):
    text = """
        from asyncflow import DAG, EmptyOperator

        def alert(context):
            raise RuntimeError("no pager")

        with DAG("d", schedule="@once", on_success_callback=alert):
            EmptyOperator(task_id="a")
    """
    write(folder / "d.py", text)
    words = "serve", folder, "--no-web", "--unpause"
    server = spawn(["sh", "-c", 'exec "$@" 2>&1', "sh", *COMMAND, *words])
    assert "no pager" in next(line for line in server.stdout if "`alert` raised" in line)
    server.send_signal(signal.SIGTERM)
    assert server.wait() == 0
    assert answer("runs", "show", "d")["log"].count("raised RuntimeError: no pager") == 1


def test_backfill(folder):
    words = (
        "backfill",
        write(folder / "daily.py", DAILY),
        "daily",
        "--from",
        "2024-01-02",
        "--to",
        "2024-02-01",
    )
    assert answer(*words, "--dry-run")[0] == {
        "logical_date": "2024-01-02T00:00:00+00:00",
        "data_interval_start": "2024-01-02T00:00:00+00:00",
        "data_interval_end": "2024-01-03T00:00:00+00:00",
        "run_after": "2024-01-03T00:00:00+00:00",
    }
    first = answer(*words, BAD_DAY="03")
    assert (first["failed"], ledger(folder)) == (
        ["backfill__2024-01-03T00:00:00+00:00"],
        ["02", "03", "04", "05"],
    )
    assert (command(*words).returncode, ledger(folder)) == (1, [])
    assert (command(*words, "--rerun", "failed").returncode, ledger(folder)) == (0, ["03"])
    assert answer(*words, "--rerun", "all", "--executor=local", LAST_DAY="03")["left"] > 0
    assert answer(*words, "--rerun", "all")["states"] == {"success": 4}
    assert ledger(folder) == ["02", "03", "04", "05"]
    empty = command(*words[:3], "--from", "2024-02-01", "--to", "2024-01-01")
    assert (empty.returncode, "is after" in empty.stderr) == (2, True)


def test_a_backfill_stops_at_a_failure_that_later_runs_wait_for(folder):
    file = write(folder / "daily.py", DAILY.replace("=work)", "=work, depends_on_past=True)"))
    words = "backfill", file, "--from", "2024-01-01", "--to", "2024-01-04"
    stuck = command(*words, BAD_DAY="02")
    assert (stuck.returncode, ledger(folder)) == (1, ["01", "02"])
    assert "waiting for `work` to succeed in the run backfill__2024-01-02" in stuck.stderr
    assert (command(*words, "--rerun", "failed").returncode, ledger(folder)) == (
        0,
        ["02", "03", "04"],
    )


def test_a_backfill_whose_next_run_is_refused_lets_the_others_finish():
    has_begun = asyncio.Event()

    @task
    async def load(ds):
        if ds.endswith("1"):
            await has_begun.wait()
            with dag:
                EmptyOperator(task_id="new", pool="missing")
        else:
            has_begun.set()
            await asyncio.sleep(60)

    with DAG("daily", schedule="@daily", start_date=datetime(2024, 1, 1)) as dag:
        load()
    ended = []

    async def main():
        async with Engine(grace_period=0) as engine:
            days = "2024-01-01", "2024-01-03"
            await backfill(engine, dag, *days, max_active_runs=2, on_end=ended.append)

    with pytest.raises(DefinitionError, match="has no size"):
        virtually(main())
    assert [run.state for run in ended] == ["success"] * 2


async def test_tasks_see_one_copy_of_a_module_and_its_latest_text(folder):
    write(folder / "served_rows.py", "class Row: pass")
    write(folder / "served_lazy.py", "WORD = 1")
    write(
        folder / "a.py",
        """
        import pickle
        from asyncflow import DAG, task
        from served_rows import Row

        with DAG("a"):
            @task
            def say():
                import served_lazy
                return pickle.dumps(Row()) and served_lazy.WORD
            say()
    """,
    )
    write(folder / "b.py", dag_text("b"))
    async with serving(folder) as (scheduler, _):
        first = scheduler.dags["a"]
        assert (await scheduler.engine.run(first)).result("say") == 1
        write(folder / "served_lazy.py", "WORD = 2")
        await eventually(lambda: scheduler.dags["a"] is not first)
        assert (await scheduler.engine.run(scheduler.dags["a"])).result("say") == 2


async def test_a_dag_outlives_a_file_that_only_imported_it(folder):
    write(folder / "a_user.py", dag_text("user", head="import z_served_maker"))
    write(folder / "z_served_maker.py", dag_text("made"))
    async with serving(folder) as (scheduler, _):
        (folder / "a_user.py").unlink()
        await eventually(lambda: list(scheduler.dags) == ["made"])


async def test_the_folder_may_be_replaced(tmp_path):
    link = tmp_path / "current"
    for version in ("v1", "v2"):
        write(tmp_path / version / "d.py", dag_text("d", f'"{version}"'))
    link.symlink_to("v1")
    async with serving(link) as (scheduler, _):
        (tmp_path / "next").symlink_to("v2")
        (tmp_path / "next").replace(link)
        await says(scheduler, "d", "v2")
        shutil.rmtree(tmp_path / "v2")
        await eventually(lambda: not scheduler.dags)
        write(tmp_path / "v2" / "d.py", dag_text("d", '"v3"'))
        await says(scheduler, "d", "v3")


async def test_a_module_that_hung_can_be_mended(folder):
    write(folder / "served_slow.py", "import threading; threading.Event().wait()")
    write(folder / "d.py", dag_text("d", head="import served_slow"))
    async with serving(folder, load_timeout=0.3) as (scheduler, files):
        await eventually(lambda: files.errors)
        write(folder / "served_slow.py", "")
        await says(scheduler, "d", "v1")


async def test_a_file_that_was_reloaded_leaves_no_earlier_load_in_memory(folder, store):
    source = """
        from dataclasses import dataclass
        from asyncflow import DAG, task

        @dataclass
        class Order:
            size: int

        with DAG("again", input=Order) as dag:
            task(lambda input: input, task_id="echo")()
    """
    write(folder / "again.py", source)
    async with serving(folder, store, max_age=0) as (scheduler, _):
        loads = weakref.WeakSet()
        for _ in range(10):
            run = await scheduler.engine.run(scheduler.dags["again"], input={"size": 1})
            assert run.state == "success"
            loads.add(run.dag)
        gc.collect()
        assert len(loads) <= 3


def test_a_stored_value_can_be_read_while_its_module_is_being_imported_anew(
    monkeypatch, store_file
):
    monkeypatch.setitem(sys.modules, "renewed", module := ModuleType("renewed"))
    exec("import dataclasses\n@dataclasses.dataclass\nclass Box: size: int", vars(module))
    codec = Store(store_file).codec
    data, _ = codec.encode(module.Box(1))
    vars(module).clear()
    gc.collect()
    assert codec.decode(data).size == 1


def test_a_stored_value_can_be_read_while_another_thread_imports(monkeypatch):
    class Importing(str):
        """Stands for a thread that imports just as this name is looked at."""

        def endswith(self, suffix):
            monkeypatch.setitem(sys.modules, "just_imported", sys)
            return super().endswith(suffix)

    monkeypatch.setitem(sys.modules, Importing("dag_file_00000000_busy"), sys)
    assert classes.loaded("dag_file_busy:Box") is None and "just_imported" in sys.modules


def point(link, target):
    (new := link.with_name(".new")).symlink_to(target)
    new.rename(link)


@pytest.mark.parametrize("has_events", [True, False])
async def test_changes_that_send_no_event_are_found(folder, tmp_path, monkeypatch, has_events):
    async def past_the_limit(*_, **__):
        raise OSError("OS file watch limit reached")
        yield

    monkeypatch.setattr("asyncflow.compat.serving._SCAN_EVERY", 0.05)
    if not has_events:
        monkeypatch.setattr("watchfiles.awatch", past_the_limit)
    point(folder / "a.py", real := write(tmp_path / "real.py", dag_text("a")))
    point(folder / "linked_words.py", write(tmp_path / "one.py", 'WORD = "v1"'))
    write(folder / "b.py", dag_text("b", "WORD", "from linked_words import WORD"))
    async with serving(folder, max_age=1000) as (scheduler, _):
        await says(scheduler, "b", "v1")
        write(real, dag_text("a", '"v2"'))
        await says(scheduler, "a", "v2")
        write(tmp_path / "one.py", 'WORD = "second"')
        await says(scheduler, "b", "second")
        write(tmp_path / "team-1.2" / "c.py", dag_text("c")).parent.rename(folder / "team-1.2")
        await says(scheduler, "c", "v1")


def test_while_it_first_loads_serve_says_so_and_can_be_stopped(folder, spawn, tmp_path):
    head = "import pathlib, threading; pathlib.Path('loading').touch(); threading.Event().wait()"
    for number in range(100):
        write(folder / f"{number}.py", dag_text(f"d{number}", head=head))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    daemon = spawn(["env", "ASYNCFLOW_TOKEN=t", *COMMAND], "serve", folder, "--port", port)
    wait_until((tmp_path / "loading").exists)
    with httpx.Client(headers={"authorization": "Bearer t"}, trust_env=False) as client:
        for path in "health", "api/dags/d99":
            assert client.get(f"http://127.0.0.1:{port}/{path}").status_code == 503
    daemon.terminate()
    assert daemon.wait(30) == 0


async def test_an_outage_of_the_store_breaks_no_file(folder, monkeypatch):
    write(folder / "a.py", dag_text("a"))
    async with serving(folder) as (scheduler, files):
        real, errors = scheduler.add, []

        async def add(*args, **options):
            errors.append(dict(files.errors))
            if len(errors) == 1:
                raise StoreError("Connection refused")
            await real(*args, **options)

        monkeypatch.setattr(scheduler, "add", add)
        write(folder / "a.py", dag_text("a", '"v2"'))
        await says(scheduler, "a", "v2")
        assert errors[:2] == [{}, {}]


async def test_since_keeps_the_interval_under_way_and_reaches_a_later_file(folder, store, caplog):
    async with Engine(store=store) as engine, Scheduler(engine, since="2024-01-05"):
        pass
    head = "from datetime import datetime\nfrom asyncflow import CronDataIntervalTimetable as Cron"
    dates = "catchup=True, start_date=datetime(2020, 1, 1)"
    for name in "daily", "weekly":
        options = f'schedule=Cron("@{name}", "UTC"), {dates}'
        write(folder / f"{name}.py", dag_text(name, head=head, options=options))
    async with serving(folder, store) as (scheduler, _):
        for name, first in {"daily": "2024-01-05", "weekly": "2023-12-31"}.items():
            await says(scheduler, name, "v1")
            assert str((await scheduler.overdue(name)).first.date()) == first
    assert caplog.text.count("`daily` makes no run before 2024-01-05") == 1


async def test_it_is_logged_that_since_leaves_a_dag_no_run(folder, caplog):
    options = 'schedule="@once", start_date=datetime(2020, 1, 1)'
    file = write(
        folder / "d.py", dag_text("d", head="from datetime import datetime", options=options)
    )
    async with Engine(dags=load_dags(file)) as engine, Scheduler(engine, since="2024-01-05") as s:
        await s.join()
    assert "`d` makes no run: all were due before 2024-01-05" in caplog.text

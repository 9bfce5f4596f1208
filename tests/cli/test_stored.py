"""The commands that read and change the store."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import COMMAND, command, write


def answer(*arguments, code=0):
    done = command(*arguments, "--json")
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def refusal(*arguments):
    done = command(*arguments)
    assert done.returncode == 2 and "Traceback" not in done.stderr, done.stderr
    return done.stderr


@pytest.fixture
def file(tmp_path):
    return write(
        tmp_path / "etl.py",
        """
        from asyncflow import DAG, Variable, task

        @task
        def extract():
            return [1, 2]

        @task
        def divide(number):
            print("dividing", number)
            return number / int(Variable.get("divisor", 0))

        @task
        def load(numbers):
            return sum(numbers or ())

        with DAG("etl"):
            load(divide.expand(number=extract()))
        """,
    )


def tries(document):
    return [each["try_number"] for each in document["tasks"]]


def test_a_failed_run_is_explained_mended_and_retried(file, default_store):
    run_id = answer("run", file, code=1)["run_id"]
    assert [(run["run_id"], run["state"]) for run in answer("runs", "list")] == [(run_id, "failed")]
    assert run_id in command("runs", "list", "etl", "--state", "failed").stdout
    assert "upstream_failed" in command("runs", "show", "etl").stdout
    assert "`divide` failed" in command("tasks", "why", "etl", "load").stdout
    log = command("logs", "etl", "divide", "--map-index", 1).stdout
    assert log.startswith("dividing 2\n") and "ZeroDivisionError" in log
    answer("variables", "set", "divisor", 2)
    retried = answer("runs", "retry", "etl")
    assert (tries(retried), retried["tasks"][-1]["xcom"]) == ([1, 2, 2, 1], {"return_value": 1.5})

    cleared = command("tasks", "clear", "etl", "divide", "--map-index", 0, "--downstream").stdout
    assert "Cleared divide[0], load." in cleared and "asyncflow runs resume etl" in cleared
    assert tries(answer("runs", "resume", "etl", run_id)) == [1, 3, 2, 2]
    assert answer("runs", "prune", "--older-than", 0) == {"runs": 1, "dry_run": False}
    assert "no run of `etl`" in refusal("runs", "show", "etl")


def test_a_message_is_sent_and_calls_show_under_their_caller(tmp_path, default_store):
    file = write(
        tmp_path / "inbox.py",
        """
        from asyncflow import DAG, task

        @task
        async def listen(ti):
            return await ti.receive("note")

        with DAG("inbox"):
            listen()
        """,
    )
    answer("dags", "trigger", "inbox", "--file", file, "--run-id", "r")
    sent = [answer("send", "inbox", "r", "note", '"hello"', "--key", "k") for _ in range(2)]
    assert [each["duplicate"] for each in sent] == [False, True]
    caller, call = answer("runs", "resume", "inbox", "r")["tasks"]
    assert caller["xcom"] == {"return_value": "hello"}
    assert call["caller"] == ["listen", -1]
    assert "\n  ti.receive[0]" in command("runs", "show", "inbox").stdout
    assert "has ended" in refusal("send", "inbox", "r", "note")


def test_a_run_is_given_options_and_found_by_its_label(file, default_store):
    answer("run", file, "--label", "team=a", "--tenant", "acme", "--start-at", "0.1", code=1)
    answer("dags", "trigger", "etl", "--file", file, "--label", "team=b")
    (found,) = answer("runs", "list", "--label", "team=a")
    assert (found["state"], found["tenant"]) == ("failed", "acme")
    assert "NAME=VALUE" in refusal("runs", "list", "--label", "team")


def test_marking_and_cancelling_need_no_file(file, default_store):
    answer("run", file, code=1)
    file.unlink()
    assert [each["state"] for each in answer("tasks", "mark", "etl", "divide", "success")] == [
        "success"
    ] * 2
    assert answer("runs", "show", "etl")["state"] == "queued"
    assert "no such file" in refusal("runs", "resume", "etl")
    assert answer("runs", "cancel", "etl")["state"] == "failed"
    assert "needs the id of its task" in refusal("tasks", "clear", "etl", "--map-index", 1)
    assert "Did you mean `load`" in refusal("tasks", "why", "etl", "laod")


def test_resuming_after_a_rename_holds_the_run_until_it_is_asked_for_again(file, default_store):
    answer("run", file, code=1)
    answer("tasks", "clear", "etl", "divide")
    assert "runs resume" in command("runs", "show", "etl").stdout
    file.write_text(file.read_text().replace("extract", "fetch"))
    held = answer("runs", "resume", "etl", code=1)
    assert held["state"] == "held" and "`extract` had started" in held["reason"]
    assert answer("runs", "resume", "etl", code=1)["tasks"][0]["task_id"] == "fetch"


def test_a_damaged_store_ends_the_command(file, tmp_path):
    answer("run", file, "--store", store := tmp_path / "state.db", code=1)
    with closing(sqlite3.connect(store)) as db:
        (page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'tries'").fetchone()
    with store.open("r+b") as data:
        data.seek((page - 1) * 4096)
        data.write(b"x" * 4096)
    assert "is damaged" in refusal("run", file, "--store", store)


def test_one_task_is_tested_alone_and_nothing_is_stored(file, default_store):
    answer("run", file, "--run-id", "r", code=1)
    assert answer("tasks", "test", file, "extract")[0]["xcom"] == {"return_value": [1, 2]}
    assert "ZeroDivisionError" in command("tasks", "test", file, "divide", "--run-id", "r").stdout
    assert "--jsno" in refusal("variables", "set", "divisor", "--jsno")
    command("variables", "set", "divisor", "--", -2)
    (tested,) = answer("tasks", "test", file, "divide", "--run-id", "r", "--map-index", 1)
    assert tested["xcom"] == {"return_value": -1}
    assert answer("tasks", "test", file, "divide", code=1)[0]["state"] == "failed"
    assert [(run["run_id"], run["state"]) for run in answer("runs", "list")] == [("r", "failed")]


def test_memory_leaves_no_file_and_a_mistyped_store_is_an_error(file, tmp_path):
    answer("run", file, "--memory", code=1)
    assert not list(Path(os.environ["ASYNCFLOW_HOME"]).iterdir())
    assert "There is no store" in refusal("runs", "list", "--store", tmp_path / "typo.db")


def test_the_environments_store_gives_way_to_memory_and_must_exist(file, store_file, monkeypatch):
    monkeypatch.setenv("ASYNCFLOW_STORE", str(store_file))
    answer("run", file, "--memory", code=1)
    assert "not both" in refusal("run", file, "--memory", "--store", store_file)
    assert "There is no store" in refusal("runs", "list")


def test_the_hint_to_resume_names_the_store_only_if_the_call_did(file, store_file, monkeypatch):
    """Without its password, a URL on the command line would override the one that works."""
    monkeypatch.setenv("ASYNCFLOW_STORE", str(store_file))
    answer("run", file, "--run-id", "r", code=1)
    assert command("tasks", "clear", "etl").stdout.endswith("asyncflow runs resume etl r\n")
    named = command("runs", "show", "etl", "--store", store_file).stdout
    assert named.endswith(f"resume etl r --store {store_file}\n")


@pytest.mark.parametrize("words", ["bench --shape", "pools list", "runs show"])
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(words):
    said = refusal(*words.split(), "postgresql://me:hunter2@127.0.0.1/flows")
    assert "postgresql://me:***@127.0.0.1/flows" in said and "hunter2" not in said


def test_a_file_reads_stored_variables_as_it_loads(tmp_path):
    subprocess.run([*COMMAND, "variables", "set", "name", "-"], input=b"from_store\n", check=True)
    file = write(
        tmp_path / "named.py",
        "from asyncflow import DAG, Variable\ndag = DAG(Variable.get('name'))",
    )
    assert answer("run", file)["dag_id"] == "from_store"
    answer("variables", "delete", "name")
    assert "has no variable `name`" in refusal("variables", "get", "name")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_exported_variables_are_imported(tmp_path, encoding):
    exported = {"city": "부산", "sizes": {"a": 1}, "noted": {"value": 5, "description": "A note."}}
    (file := tmp_path / "variables.json").write_text(
        json.dumps(exported, ensure_ascii=False), encoding
    )
    answer("variables", "import", file)
    values = [answer("variables", "get", name)["value"] for name in exported]
    assert values == ["부산", '{\n  "a": 1\n}', "5"]
    assert {"name": "noted", "description": "A note."} in answer("variables", "list")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "c.json",
            '{"db": {"conn_type": "postgres", "description": null, "login": "me", "password": '
            '"p#$1", "host": "db", "port": 5432, "schema": null, "extra": "{\\"api_key\\": '
            '\\"abc\\"}"}}',
        ),
        (
            "c.yaml",
            'db:\n  conn_type: postgres\n  extra: \'{"api_key": "abc"}\'\n  host: db\n  login: '
            "me\n  password: p#$1\n  port: 5432\n",
        ),
        ("c.env", "\ufeff# Exported\r\n\r\ndb=postgres://me:p%23%241@db:5432/?api_key=abc # A\r\n"),
        (
            "c.env",
            'db={"conn_type": "postgres", "login": "me", "password": "p#$1", "host": "db", '
            '"port": 5432, "extra": {"api_key": "abc"}}',
        ),
    ],
)
def test_exported_connections_are_imported(tmp_path, name, text):
    (file := tmp_path / name).write_bytes(text.encode())
    assert answer("connections", "import", file) == {"set": ["db"], "kept": []}
    assert answer("connections", "import", file) == {"set": [], "kept": ["db"]}
    shown, whole = (
        answer("connections", "get", "db"),
        answer("connections", "get", "db", "--show-secrets"),
    )
    assert (shown["password"], shown["extra"], shown["port"]) == ("***", {"api_key": "***"}, 5432)
    assert (whole["password"], whole["extra"]) == ("p#$1", {"api_key": "abc"})


def test_an_import_is_all_or_nothing(tmp_path):
    good = {"db": {"slots": 3, "description": "The database.", "include_deferred": False}}
    (file := tmp_path / "pools.json").write_text(json.dumps(good | {"bad": {"slots": "x"}}))
    assert "the pool `bad` needs `slots`" in refusal("pools", "import", file)
    assert answer("pools", "list") == []
    file.write_text(json.dumps(good))
    answer("pools", "import", file)
    answer("pools", "set", "db", -1)
    assert answer("pools", "list") == [{"name": "db", "slots": -1, "description": "The database."}]
    broken = write(tmp_path / "c.yaml", "db:\n  password: 'hunter2\n")
    assert "hunter2" not in refusal("connections", "import", broken)


def test_an_end_is_printed_only_once_it_is_on_disk(tmp_path, store_file):
    file = write(
        tmp_path / "locks.py",
        f"""
        import asyncio, sqlite3
        from asyncflow import DAG, task

        @task
        async def lock_the_store():
            def unlock():
                with open("said.txt", "w") as file:
                    file.write(open("out.txt").read())
                db.close()

            db = sqlite3.connect({str(store_file)!r})
            db.execute("BEGIN IMMEDIATE")
            loop = asyncio.get_running_loop()
            asyncio.current_task().add_done_callback(lambda _: loop.call_soon(unlock))

        with DAG("d"):
            lock_the_store()
        """,
    )
    with open(out := tmp_path / "out.txt", "w") as stdout:
        words = [*COMMAND, "run", file, "--store", store_file]
        subprocess.run(words, stdout=stdout, cwd=tmp_path, check=True)
    assert "success" in out.read_text() and "success" not in (tmp_path / "said.txt").read_text()

"""A task that reads a SQLite store's files, as a backup does, does the store no harm."""

import shutil
import sys
import textwrap

import psutil

from asyncflow import DAG, Setting, Store
from tests.support import command, python, run_once, write


def test_no_success_runs_again_after_a_copy_and_a_crash(tmp_path):
    file = write(
        tmp_path / "d.py",
        """
        import os, shutil, signal, subprocess, sys
        from asyncflow import DAG, task

        @task
        def backup():
            shutil.copytree(os.environ["ASYNCFLOW_HOME"], "copy")
            with open("listed", "w") as listed:
                subprocess.run([sys.executable, "-m", "asyncflow", "runs", "list"], stdout=listed)

        @task
        def charge():
            with open("ledger", "a") as ledger:
                print("charge", file=ledger)

        @task(retries=1)
        def crash(ti):
            if ti.try_number == 1:
                os.kill(os.getpid(), signal.SIGKILL)

        with DAG("d"):
            backup() >> charge() >> crash()
        """,
    )
    codes = [command("run", file, "--run-id", "r", cwd=tmp_path).returncode for _ in range(2)]
    assert (codes, (tmp_path / "ledger").read_text()) == ([-9, 0], "charge\n")
    listed = (tmp_path / "listed").read_text()
    assert "running" in listed and "no engine" not in listed


def test_a_copy_in_the_middle_of_a_write_lets_no_other_process_write(tmp_path):
    path = tmp_path / "home" / "state.db"
    other = f"""
        import asyncflow.store.sqlite.connection as connection
        from asyncflow import Setting, Store
        connection.LOCK_WAIT = 0.2
        Store({str(path)!r}).put("pool", {{"theirs": Setting("1")}})
    """

    def write_and_copy(db):
        store.put_sealed(db, "pool", {"ours": Setting("1")})
        shutil.copytree(path.parent, tmp_path / "copy")
        return python(other).stderr

    with Store(path) as store:
        assert "database is locked" in store.database.write(write_and_copy)
        assert store.pool_sizes() == {"ours": 1}


async def test_a_forked_child_does_not_keep_a_dead_engine_alive(store_file, spawn):
    script = """
        import os, sys
        from asyncflow import DAG, run, task

        @task
        def fork():
            if os.fork():
                os._exit(0)
            os.write(1, b"forked\\n")
            os.read(0, 1)
            os._exit(0)

        with DAG("d") as dag:
            fork()
        run(dag, store=sys.argv[1])
    """
    engine = spawn([sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)], store_file)
    assert (engine.stdout.readline(), engine.wait()) == ("forked\n", 0)
    with Store(store_file) as store:
        assert [run.is_owned for run in store.list_runs()] == [False]


async def test_a_closed_store_is_one_file_and_holds_no_descriptor(store_file):
    await run_once(DAG("empty"), store=store_file)
    assert [file.name for file in store_file.parent.iterdir() if file.is_file()] == ["state.db"]
    assert not [each for each in psutil.Process().open_files() if str(store_file) in each.path]


def test_each_commit_reaches_the_drive(store_file):
    with Store(store_file) as store:
        assert store.query("PRAGMA fullfsync") + store.query("PRAGMA synchronous") == [(1,), (2,)]

"""Other Pythons, and systems that lack what only Linux has."""

import os
import sys

import pytest

from asyncflow import Store, StoreError
from tests.support import is_alive, python, wait_until, write

# Every Python process that a test starts runs this first.
NOT_LINUX = """
    import fcntl, os, pathlib, psutil

    for module, name in (os, "pidfd_open"), (os, "sched_getaffinity"), (fcntl, "F_OFD_SETLK"):
        vars(module).pop(name, None)
    os.process_cpu_count = os.cpu_count
    if os.environ["TABLE_OF_PROCESSES"] == "unreadable":
        psutil.PROCFS_PATH = "/nowhere"
    read_text = pathlib.Path.read_text
    pathlib.Path.read_text = lambda path, *args, **options: read_text(
        pathlib.Path(str(path).replace("/proc/", "/nowhere/")), *args, **options
    )
    """
PROGRAM = """
    import asyncio, os, pathlib
    from asyncflow import DAG, BashOperator, Engine, task
    from asyncflow.executors import isolated

    isolated.CAN_FORK = False
    assert not hasattr(os, "pidfd_open")
    os.chdir({folder!r})
    with DAG("d") as dag:
        for name in "process", "isolated":
            task(lambda: 1, task_id=name, executor=name)()
        BashOperator(task_id="quick", bash_command="echo done")
        BashOperator(task_id="slow", bash_command="sleep 600 & echo $! > pid; wait", cwd=".")

    async def main():
        async with Engine(store={store!r}, dags=[dag]) as engine:
            run = await engine.start(dag)
            print([await run.wait(name) for name in ("process", "isolated", "quick")], flush=True)
            while not (os.path.exists("pid") and os.path.getsize("pid")):
                await asyncio.sleep(0.01)
            {ending}

    asyncio.run(main())
    """


@pytest.mark.skipif(sys.platform != "linux", reason="It takes Linux's features away")
@pytest.mark.parametrize("table", ["readable", "unreadable"])
@pytest.mark.parametrize("ending", ["await run.cancel()", "os.kill(os.getpid(), 9)"])
def test_without_pidfd_and_proc_tasks_run_and_leave_no_process(
    store, tmp_path, monkeypatch, table, ending
):
    site = write(tmp_path / "site" / "sitecustomize.py", NOT_LINUX).parent
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("TABLE_OF_PROCESSES", table)
    done = python(PROGRAM.format(folder=str(tmp_path), store=str(store), ending=ending))
    assert (done.stdout, done.stderr) == ("[1, 1, 'done']\n", "")
    wait_until(lambda: not is_alive((tmp_path / "pid").read_text().strip()))


def test_on_windows_a_store_is_refused_in_plain_words(monkeypatch, store_file):
    with monkeypatch.context() as patched, pytest.raises(StoreError, match="On Windows use WSL"):
        patched.setattr(sys, "platform", "win32")
        Store(store_file)


def test_an_annotation_may_name_what_only_a_type_checker_imports():
    quoting = "from __future__ import annotations" if sys.version_info < (3, 14) else ""
    done = python(f"""
        {quoting}
        from asyncflow import BaseOperator, PythonOperator, dag, run, task, task_group

        def work(price: Decimal | None = None) -> Decimal:
            return 1

        class Priced(BaseOperator):
            def __init__(self, price: Decimal | None = None, **arguments):
                super().__init__(**arguments)

            def execute(self, context: Context):
                return 1

        @task_group
        def group(price: Decimal | None = None):
            task(work)() >> PythonOperator(task_id="b", python_callable=work) >> Priced(task_id="c")

        @dag
        def whole(price: Decimal | None = None):
            group()

        print(run(whole()).state)
    """)
    assert (done.stdout, done.stderr) == ("success\n", "")

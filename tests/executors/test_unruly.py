"""Tries that crash, hang or meddle, and engines that die."""

import asyncio
import ctypes
import faulthandler
import multiprocessing
import os
import signal
import subprocess
import time

import pytest

from asyncflow import DAG, BaseOperator, BashOperator, Engine, Variable, task
from tests.executors.conftest import in_warm_workers
from tests.support import COMMAND, is_alive, run_on, run_once, run_task, wait_until, write


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


@pytest.mark.parametrize(
    ("crash", "how"),
    [
        (segfault, "signal 11"),
        (lambda: os._exit(3), "exited with code 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "want of memory"),
    ],
    ids=["segfault", "exit", "killed"],
)
async def test_a_crash_fails_that_try_alone(engine, crash, how):
    @task(retries=1)
    def fragile(ti=None):
        print("last words")
        return ti.try_number > 1 or crash()

    with DAG("crashes") as dag:
        fragile()
        task(os.getpid)()
    run = await engine.run(dag)
    first = run.get_task_instance("fragile").tries[0]
    assert run.state == "success" and how in first.reason and first.output[0].text == "last words"


def hold_the_gil(note):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    note(os.getpid(), child.pid)
    ctypes.PyDLL(None).sigprocmask(signal.SIG_BLOCK, b"\xff" * 128, None)
    ctypes.PyDLL(None).sleep(600)


async def test_a_timeout_kills_for_real_before_the_retry(engine):
    @task(execution_timeout=0.5, retries=1)
    def stuck(ti=None):
        if ti.try_number == 1:
            hold_the_gil(lambda *pids: Variable.set("pids", pids, serialize_json=True))
        return [is_alive(pid) for pid in Variable.get("pids", deserialize_json=True)]

    with DAG("stuck") as dag:
        stuck()
    run = await engine.run(dag)
    assert run.get_task_instance("stuck").tries[0].reason == "timed out after 0.5 s"
    assert run.result("stuck") == [False, False]


async def test_cancelling_calls_on_kill_and_finally_and_ends_commands(engine):
    class Tidy(BaseOperator):
        def execute(self, context):
            try:
                self.job = os.getpid()
                print(self.job)
                time.sleep(600)
            finally:
                print("finally")

        def on_kill(self):
            print("killing", self.job == os.getpid(), Variable.get("missing", "asked"))

    with DAG("cancelled") as dag:
        Tidy(task_id="tidy")
        BashOperator(task_id="bash", bash_command="trap '' TERM; sleep 600 & echo $!; wait")
    pids = asyncio.Queue()
    engine.subscribe_to_output(lambda out: out.entry.text.isdecimal() and pids.put_nowait(out))
    run = await engine.start(dag)
    started = [(await pids.get()).entry.text for _ in range(2)]
    await run.cancel()
    assert not any(map(is_alive, started))
    assert run.get_task_instance("tidy").log.splitlines()[1:3] == ["killing True asked", "finally"]


@in_warm_workers
async def test_a_warm_worker_forgets_what_a_task_has_changed(abroad, tmp_path):
    def look():
        return os.getpid(), os.getcwd(), os.environ.get("MEDDLED"), "PATH" in os.environ

    def meddle():
        os.chdir(tmp_path)
        os.environ["MEDDLED"] = "yes"
        del os.environ["PATH"]

    with DAG("meddles") as dag:
        task(look)() >> task(meddle)() >> task(look)()
    run = await run_once(dag, **abroad)
    assert run.result("look") == run.result("look__1") and run.state == "success"


async def test_a_task_may_have_processes_of_its_own(abroad):
    def spread():
        with multiprocessing.get_context("fork").Pool(2) as pool:
            return pool.map(abs, [-1, -2]), pool.map(print, [""])

    assert (await run_task(task(spread), **abroad)).xcoms["return_value"][0] == [1, 2]


def test_workers_are_gone_once_the_engine_has_closed(loop_factory):
    done = run_on(loop_factory, run_task(task(os.getpid), executor="process"))
    assert not is_alive(done.xcoms["return_value"])


@in_warm_workers
def test_workers_and_their_commands_die_with_a_killed_engine(abroad, tmp_path, spawn):
    file = write(
        tmp_path / "left.py",
        """
        from asyncflow import DAG, BashOperator, task
        import ctypes, os, subprocess

        @task
        def stuck():
            print("pids", os.getpid(), subprocess.Popen(["sleep", "600"]).pid, "end")
            ctypes.PyDLL(None).sleep(600)

        with DAG("left"):
            stuck()
            BashOperator(task_id="bash", bash_command="sleep 600 & echo pid''s $PPID $! end; wait")
        """,
    )
    options = [f"--{name}={value}" for name, value in abroad.items()]
    engine = spawn([*COMMAND, "run", file, "--memory", *options])
    said = (line.split('"pids')[1].split()[:2] for line in engine.stdout if '"pids' in line)
    pids = next(said) + next(said)
    engine.kill()
    wait_until(lambda: not any(map(is_alive, pids)))


async def test_closing_the_engine_interrupts_a_try_that_another_resumes(abroad, store_file):
    @task(retries=1)
    def long(ti=None):
        print(os.getpid())
        time.sleep(600 * (ti.try_number == 1))

    with DAG("resumed") as dag:
        long()
    said = asyncio.Queue()
    async with Engine(store=store_file, grace_period=0, **abroad) as engine:
        engine.subscribe_to_output(said.put_nowait)
        await engine.start(dag, run_id="r")
        pid = (await said.get()).entry.text
    assert not is_alive(pid)
    async with Engine(store=store_file, **abroad) as engine:
        tries = (await engine.run(dag, run_id="r")).get_task_instance("long").tries
    assert [(each.state, each.reason) for each in tries] == [
        ("up_for_retry", "interrupted"),
        ("success", ""),
    ]

"""Callbacks and alerts that are owed outlast a crash, and a close."""

import asyncio
import threading
from collections import Counter

import pytest

from asyncflow import DAG, AsyncClient, BaseOperator, Engine, task, wait_for_signal
from tests.support import command, until, write

# The callback that is named in `fatal` kills its process, as often as `deaths` says.
FILE = """
    import os, signal
    from asyncflow import DAG, task

    def callback(name):
        def call(context):
            with open("ledger", "a") as ledger:
                print(name, file=ledger)
            if name == "{fatal}" and open("ledger").read().split().count(name) <= {deaths}:
                os.kill(os.getpid(), signal.SIGKILL)
        return call

    def pair(name):
        return [callback(name), callback(f"after_{{name}}")]

    with DAG("d", on_success_callback=pair("dag_success"), on_failure_callback=pair("dag_failure")):
        @task(
            retries=1,
            retry_delay=0,
            **{{f"on_{{end}}_callback": pair(end) for end in ("success", "failure", "retry")}},
        )
        def work(ti):
            assert ti.try_number == 2 and "failure" not in "{fatal}"

        work()
"""


@pytest.mark.parametrize(
    ("fatal", "deaths", "calls"),
    [
        ("retry", 1, 2),
        ("failure", 1, 2),
        ("dag_failure", 1, 2),
        ("success", 1, 1),
        ("dag_success", 1, 1),
        ("failure", 2, 2),
    ],
)
def test_one_that_a_crash_cuts_off(tmp_path, store, fatal, deaths, calls):
    file = write(tmp_path / "d.py", FILE.format(fatal=fatal, deaths=deaths))
    words = "run", file, "--run-id", "r", "--store", store
    codes = [command(*words, cwd=tmp_path).returncode for _ in range(deaths + 1)]
    end = "failure" if "failure" in fatal else "success"
    assert codes == [-9] * deaths + [int(end == "failure")]
    once = [prefix + name for name in ("retry", end, f"dag_{end}") for prefix in ("", "after_")]
    assert Counter((tmp_path / "ledger").read_text().split()) == dict.fromkeys(once, 1) | {
        fatal: calls
    }


class Alarms:
    """Its callback hangs in the first engine."""

    def __init__(self):
        self.began, self.is_first, self.heard = asyncio.Event(), True, []

    async def __call__(self, context):
        self.began.set()
        await asyncio.sleep(3600 * self.is_first)
        self.heard.append((context.get("reason"), str(context["exception"])))

    async def through_a_close(self, dag, store):
        async with Engine(store=store, grace_period=0, cleanup_timeout=0.1) as engine:
            await engine.start(dag, run_id="r")
            await self.began.wait()
        self.is_first = False
        for _ in range(2):
            async with Engine(dags=[dag], store=store) as engine:
                await engine.join()
                assert (await engine.get_run(dag, "r")).state == "failed"
        return self.heard


async def test_a_tasks_alarm_that_a_close_cuts_off_is_raised_by_the_next_engine(store):
    alarms = Alarms()
    with DAG("d") as dag:
        task(lambda: 1 / 0, task_id="divide", on_failure_callback=alarms)()
    assert await alarms.through_a_close(dag, store) == [
        (None, "ZeroDivisionError: division by zero")
    ]


async def test_so_is_a_dags(store):
    with DAG("d", on_failure_callback=(alarms := Alarms())) as dag:
        task(lambda: 1 / 0, task_id="divide")()
    ((reason, error),) = await alarms.through_a_close(dag, store)
    assert reason == "task_failure" and "ZeroDivisionError" in error


async def test_so_is_that_of_a_task_that_never_had_a_try(store):
    alarms = Alarms()
    with DAG("d", max_active_tasks=1) as dag:
        task(asyncio.Event().wait)()
        task(print, total_timeout=0.01, on_failure_callback=alarms)()
    ((_, error),) = await alarms.through_a_close(dag, store)
    assert "total_timeout" in error


async def test_one_that_only_waited_for_a_thread_is_still_owed(store):
    called, is_busy, may_end = [], asyncio.Event(), threading.Event()

    @task(on_interrupt="rerun")
    def hog():
        loop.call_soon_threadsafe(is_busy.set)
        may_end.wait()

    loop = asyncio.get_running_loop()
    with DAG("d") as dag:
        hog()
        task(is_busy.wait, on_success_callback=called.append)()
    try:
        async with Engine(store=store, threads=1, grace_period=0, cleanup_timeout=0.1) as engine:
            await (await engine.start(dag, run_id="r")).wait("wait")
        assert called == []
    finally:
        may_end.set()
    async with Engine(store=store) as engine:
        assert ((await engine.run(dag, run_id="r")).state, len(called)) == ("success", 1)


@pytest.mark.parametrize("fatal", ["retry", "failure", "dag_failure"])
@pytest.mark.parametrize("change", ["tasks mark d work success", "tasks clear d", "runs cancel d"])
async def test_they_outlast_a_change_that_is_made_before_the_restart(
    tmp_path, store_file, fatal, change
):
    file = write(tmp_path / "d.py", FILE.format(fatal=fatal, deaths=1))
    words = "run", file, "--run-id", "r", "--store", store_file
    assert command(*words, cwd=tmp_path).returncode == -9
    command(*change.split(), "--store", store_file)
    before = len((tmp_path / "ledger").read_text().split())
    command(*words, cwd=tmp_path)
    owed = "failure" if (fatal, change) == ("retry", "runs cancel d") else fatal
    assert (tmp_path / "ledger").read_text().split()[before:][:2] == [owed, f"after_{owed}"]


async def test_a_callback_sees_its_own_try_after_a_mark(any_store):
    seen, is_called, is_marked = [], asyncio.Event(), asyncio.Event()

    async def slow(context):
        is_called.set()
        await is_marked.wait()
        seen.append(context["ti"].state)

    with DAG("d", on_success_callback=lambda context: seen.append(context.get("exception"))) as dag:
        task(lambda: 1 / 0, task_id="t", on_failure_callback=slow)()
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag)
        await is_called.wait()
        await run.mark("t", "success")
        is_marked.set()
        await run.wait()
    assert Counter(seen) == {"failed": 1, None: 1}


async def test_a_clear_cuts_none_off_and_repeats_none(any_store):
    heard = []

    async def run_again(context):
        await run.clear("work")
        await asyncio.sleep(0)
        heard.append("cleared")

    @task(on_failure_callback=[run_again, lambda context: heard.append(context["ti"].try_number)])
    async def work(ti):
        heard.append("work")
        assert ti.try_number == 2

    with DAG("d") as dag:
        work()
    async with Engine(store=any_store) as engine:
        run = await engine.start(dag)
        assert ((await run.wait()).state, heard) == ("success", ["work", "cleared", 1, "work"])


@pytest.mark.parametrize("state", ["success", "failed"])
async def test_a_run_that_no_engine_has_calls_back_after_the_mark_that_ends_it(store, state):
    heard = asyncio.Queue()

    async def note(context):
        heard.put_nowait(context["dag_run"].state)

    with DAG("d", on_success_callback=note, on_failure_callback=note) as dag:
        wait_for_signal("go")
    async with Engine(store=store) as engine:
        await until(await engine.start(dag, run_id="r"), "go", "up_for_reschedule")
    async with AsyncClient(store) as client:
        run = await client.get_run("d", "r")
        await run.mark("go", state)
        assert (await run.wait()).state == state
    async with Engine(store=store, dags=[dag]):
        assert await heard.get() == state
    assert heard.empty()


async def test_a_mapped_operator_s_own_are_called_for_a_try_that_was_cut_off(store):
    alerts, has_begun = [], asyncio.Event()

    class Load(BaseOperator):
        template_fields = ("table",)

        def __init__(self, table, **options):
            super().__init__(on_failure_callback=lambda _: alerts.append(self.table), **options)
            self.table = table

        async def execute(self, context):
            has_begun.set()
            await asyncio.Event().wait()

    with DAG("d") as dag:
        Load.partial(task_id="load").expand(table=["of_{{ run_id }}"])
    async with Engine(store=store, grace_period=0) as engine:
        await engine.start(dag, run_id="r")
        await has_begun.wait()
    async with Engine(store=store) as engine:
        assert (await engine.run(dag, run_id="r")).state == "failed"
    assert alerts == ["of_r"]

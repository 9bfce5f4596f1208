import asyncio
import re
import subprocess
import sys
from dataclasses import dataclass, make_dataclass
from datetime import timedelta

import pytest

from asyncflow import (
    DAG,
    BaseOperator,
    BaseTrigger,
    EmptyOperator,
    Engine,
    EngineClosed,
    PythonSensor,
    TriggerDagRunOperator,
    TriggerEvent,
    load_dags,
    setup,
    task,
    teardown,
)
from tests.support import COMMAND, ROOT, command, is_alive, until, write


@pytest.mark.timeout(300)
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_runs_survive_being_killed_at_any_moment(kind, request):
    if kind == "postgres":
        kind = request.getfixturevalue("database")
    words = [sys.executable, "-m", "tests.engine.stored.crashes", "25", kind]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=290)
    assert done.returncode == 0, done.stderr
    at_commits, at_random, _ = map(int, re.findall(r"\d+", done.stdout))
    assert at_commits >= 10 and at_random >= 25


def payment(calls, *, hangs, charge_id="charge", above=None, **options):
    with DAG("pay") as dag:

        @task(task_id=charge_id)
        async def charge():
            calls.append("charge")
            return ("paid", 5)

        @task(**options)
        async def ship(receipt, ti=None):
            calls.append((receipt, ti.idempotency_key))
            if hangs:
                hangs.set()
                await asyncio.Future()

        charged = charge()
        ship(charged) >> EmptyOperator(task_id="end")
        if above:
            EmptyOperator(task_id=above) >> charged
    return dag


async def interrupt_payment(store, calls, **options):
    hangs = asyncio.Event()
    async with Engine(store=store, grace_period=0) as engine:
        run = await engine.start(payment(calls, hangs=hangs, **options), run_id="r")
        await hangs.wait()
    with pytest.raises(EngineClosed, match="can be resumed"):
        await run.wait()


async def resumed(store, dag, run_id="r", **options):
    async with Engine(dags=[dag], store=store, **options) as engine:
        return await (await engine.get_run(dag.dag_id, run_id)).wait()


async def test_without_retries_an_interrupted_task_runs_at_most_once(store):
    calls, told = [], []
    await interrupt_payment(store, calls)
    dag = payment(
        calls, hangs=None, on_failure_callback=lambda context: told.append(context["ti"].task_id)
    )
    run = await resumed(store, dag)
    assert run.states == {"charge": "success", "ship": "failed", "end": "upstream_failed"}
    assert (run.get_task_instance("ship").reason, len(calls), told) == ("interrupted", 2, ["ship"])

    async with Engine(dags=[dag], store=store) as engine:
        run = await engine.get_run("pay", "r")
        assert [each.name for each in await run.retry()] == ["ship", "end"]
        assert (await run.wait()).state == "success"
    assert calls == ["charge", calls[1], calls[1]]


@pytest.mark.parametrize(
    "options", [{"retries": 1, "retry_delay": 3600}, {"on_interrupt": "rerun"}]
)
async def test_an_interrupted_task_is_tried_again_at_once_with_the_same_values(store, options):
    calls = []
    await interrupt_payment(store, calls, **options)
    run = await resumed(store, payment(calls, hangs=None, **options))
    assert run.state == "success"
    assert [each.state for each in run.get_task_instance("ship").tries] == [
        "up_for_retry",
        "success",
    ]
    assert calls == ["charge", calls[1], calls[1]] and calls[1][0] == ("paid", 5)


async def test_only_the_dags_that_an_engine_is_given_are_resumed(store):
    calls = []
    await interrupt_payment(store, calls, retries=1)
    dag = payment(calls, hangs=None, retries=1)
    async with Engine(store=store) as engine:
        await engine.run(dag, run_id="other")
        assert (await engine.get_run("pay", "r")).states["ship"] == "running"
        assert (await engine.run(dag, run_id="r")).state == "success"
        assert (await engine.run(dag, run_id="r")).state == "success"
    assert calls.count("charge") == 2


async def test_a_try_that_ends_in_the_grace_period_is_kept_and_nothing_more_starts(store):
    started, calls = asyncio.Event(), []
    with DAG("grace") as dag:

        @task
        async def first():
            started.set()
            await asyncio.sleep(0.01)
            return 1

        task(lambda x: calls.append(x), task_id="second")(first())
    async with Engine(store=store) as engine:
        await engine.start(dag, run_id="r")
        await started.wait()
    assert calls == []
    run = await resumed(store, dag)
    assert (run.state, calls, run.get_task_instance("first").try_number) == ("success", [1], 1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"charge_id": "bill"}, "`charge` had started"), ({"above": "check"}, "new task `check`")],
)
async def test_a_deploy_that_might_repeat_work_holds_the_run(store, change, reason):
    calls = []
    await interrupt_payment(store, calls, retries=1)
    dag = payment(calls, hangs=None, retries=1, **change)
    run = await resumed(store, dag)
    assert (run.state, len(calls)) == ("held", 2) and reason in run.reason
    async with Engine(dags=[dag], store=store) as engine:
        run = await engine.run(dag, run_id="r")
        assert (run.state, len(calls)) == ("held", 2)
        await run.resume()
        assert (await run.wait()).state == "success"


@pytest.mark.parametrize(("names", "state"), [("bc", "success"), ("abc", "held"), ("cb", "held")])
async def test_a_list_that_has_changed_in_the_file_holds_the_run(store, names, state):
    def build(names, is_ready):
        with DAG("list") as dag:
            items = [{"name": name, "client": object()} for name in names]
            charged = task(lambda item: item["name"], task_id="charge").expand(item=items)
            charged >> PythonSensor(task_id="wait", python_callable=lambda: is_ready)
        return dag

    async with Engine(store=store) as engine:
        await until(await engine.start(build("bc", False), run_id="r"), "wait", "up_for_reschedule")
    assert (await resumed(store, build(names, True))).state == state


async def test_a_held_run_can_be_cancelled(store):
    await interrupt_payment(store, [])
    async with Engine(dags=[payment([], hangs=None, charge_id="bill")], store=store) as engine:
        run = await (await engine.get_run("pay", "r")).cancel()
    assert (run.state, run.states) == (
        "failed",
        {"charge": "success", "ship": "failed", "end": "skipped"},
    )


async def test_a_run_goes_on_with_a_new_task_below(store):
    await interrupt_payment(store, [], retries=1)
    dag = payment([], hangs=None, retries=1)
    dag.get_task("charge") >> EmptyOperator(task_id="audit", dag=dag)
    assert set((await resumed(store, dag)).states.values()) == {"success"}


@dataclass
class Order:
    number: int


async def test_a_value_that_no_longer_decodes_holds_the_run(store, monkeypatch):
    with DAG("orders") as dag:
        task(lambda: Order(1), task_id="make")() >> PythonSensor(
            task_id="wait", python_callable=bool
        )
    async with Engine(store=store) as engine:
        await until(await engine.start(dag, run_id="r"), "wait", "up_for_reschedule")
    changed = make_dataclass("Order", ["number", "currency"])
    changed.__module__ = __name__
    monkeypatch.setitem(globals(), "Order", changed)
    run = await resumed(store, dag)
    assert run.state == "held" and "`make` cannot be read" in run.reason


async def test_so_does_one_that_a_caller_has_yet_to_be_given_again(store, monkeypatch):
    @task
    async def make():
        return Order(1)

    @task(on_interrupt="rerun")
    async def caller(ti):
        await make.call()
        await ti.receive("go")

    with DAG("orders") as dag:
        caller()
    async with Engine(store=store, grace_period=0) as engine:
        await until(await engine.start(dag, run_id="r"), "make", "success")
    changed = make_dataclass("Order", ["number", "currency"])
    changed.__module__ = __name__
    monkeypatch.setitem(globals(), "Order", changed)
    run = await resumed(store, dag)
    assert run.state == "held" and "`make` cannot be read" in run.reason


class Bell(BaseTrigger):
    has_rung = False

    def __init__(self, note):
        self.note = note

    def serialize(self):
        return f"{__name__}.Bell", {"note": self.note}

    async def run(self):
        await (asyncio.sleep(0) if self.has_rung else asyncio.Future())
        yield TriggerEvent(self.note)


class AwaitsBell(BaseOperator):
    def __init__(self, calls, timeout=None, **options):
        super().__init__(**options)
        self.record, self.timeout = calls.append, timeout

    def execute(self, context):
        self.record("submit")
        context["ti"].xcom_push("job", 7)
        self.defer(
            trigger=Bell("C"), method_name="end", kwargs={"pair": (1, 2)}, timeout=self.timeout
        )

    def end(self, context, event, pair):
        return event, pair

    def on_kill(self):
        self.record("kill")


async def test_waiting_resumes_at_no_cost(store, monkeypatch):
    calls = []
    with DAG("waits") as dag:
        AwaitsBell(task_id="defers", calls=calls)
        PythonSensor(task_id="pokes", python_callable=lambda: Bell.has_rung, poke_interval=3600)
    async with Engine(store=store, grace_period=3600) as engine:
        run = await engine.start(dag, run_id="r")
        await until(run, "defers", "deferred")
        await until(run, "pokes", "up_for_reschedule")
    async with Engine(dags=[dag], store=store, grace_period=3600):
        pass
    monkeypatch.setattr(Bell, "has_rung", True)
    run = await resumed(store, dag)
    assert [(each.state, each.try_number) for each in run.get_task_instances()] == [
        ("success", 1)
    ] * 2
    assert run.get_task_instance("defers").xcoms == {"job": 7, "return_value": ("C", (1, 2))}
    assert calls == ["submit"]


async def test_deadlines_are_kept_while_no_engine_runs(tmp_path, store):
    file = write(
        tmp_path / "late.py",
        """
        from datetime import timedelta
        from asyncflow import DAG, BaseOperator, PythonSensor, TimeDeltaTrigger, task

        class Defers(BaseOperator):
            def execute(self, context):
                trigger = TimeDeltaTrigger(timedelta(days=1))
                self.defer(trigger=trigger, method_name="never", timeout=3600)

        with DAG("late"):
            Defers(task_id="defers")
            PythonSensor(task_id="pokes", python_callable=bool, timeout=3600)
            retried = task(task_id="retries", retries=1, retry_delay=3600)
            retried(lambda ti: 1 / (ti.try_number - 1))()
        """,
    )
    async with Engine(store=store) as engine:
        run = await engine.start(load_dags(file)["late"])
        for name, state in {
            "defers": "deferred",
            "pokes": "up_for_reschedule",
            "retries": "up_for_retry",
        }.items():
            await until(run, name, state)
    two_hours_later = f"""
import sys, time
real = time.time
time.time = lambda: real() + 7200
from asyncflow.cli import main
sys.argv[1:] = ["runs", "resume", "late", "--store", {str(store)!r}]
main()"""
    done = subprocess.run([sys.executable, "-c", two_hours_later], capture_output=True, timeout=60)
    assert done.returncode == 1, done.stderr
    run = await resumed(store, load_dags(file)["late"], run.run_id)
    assert run.states == {"defers": "failed", "pokes": "failed", "retries": "success"}
    assert "did not fire" in run.get_task_instance("defers").reason
    assert "timed out" in run.get_task_instance("pokes").reason


async def test_a_parent_goes_on_waiting_for_the_same_child(store, monkeypatch):
    with DAG("child") as child:
        AwaitsBell(task_id="defers", calls=(calls := []))
    with DAG("parent") as parent:
        TriggerDagRunOperator(
            task_id="start", trigger_dag_id="child", trigger_run_id="c", wait_for_completion=True
        )
    async with Engine(dags=[child], store=store) as engine:
        await until(await engine.start(parent, run_id="r"), "start", "deferred")
        await until(await engine.get_run("child", "c"), "defers", "deferred")
    monkeypatch.setattr(Bell, "has_rung", True)
    async with Engine(dags=[child], store=store, resume=False) as engine:
        assert (await engine.run(parent, run_id="r")).state == "success"
        assert len(engine.store.list_runs("child")) == 1
    assert calls == ["submit"]


async def test_cancelling_a_run_that_no_engine_has_runs_its_teardown(store):
    calls = []
    with (
        DAG("brackets") as dag,
        setup(task(lambda: None, task_id="up"))()
        >> teardown(task(lambda: calls.append("down"), task_id="down"))(),
    ):
        PythonSensor(task_id="wait", python_callable=bool, timeout=timedelta(days=1))
    async with Engine(store=store) as engine:
        run = await engine.start(dag, run_id="r")
        await until(run, "wait", "up_for_reschedule")
    async with Engine(dags=[dag], store=store) as engine:
        run = await (await engine.get_run("brackets", "r")).cancel()
    assert (run.state, run.states["wait"], calls) == ("failed", "failed", ["down"])


def test_a_dead_engines_command_is_gone_before_its_retry_and_its_slot_is_free(
    tmp_path, default_store, spawn
):
    file = write(
        tmp_path / "sleepy.py",
        f"""
        from asyncflow import DAG, BashOperator
        with DAG("sleepy", pools={{"one": 1}}):
            BashOperator(task_id="nap", pool="one", retries=1, bash_command='''
                cd {tmp_path}
                if [ -e pid ]; then ! grep -s '^State:.[^ZX]' /proc/$(cat pid)/status; exit; fi
                env -i sleep 600 & echo $! > pid; echo napping; wait''')
        """,
    )
    first = spawn([*COMMAND, "run", file])
    assert any('"text": "napping"' in line for line in first.stdout)
    first.kill()
    first.wait()
    assert is_alive(pid := (tmp_path / "pid").read_text().strip())
    done = command("runs", "resume", "sleepy")
    assert done.returncode == 0, done.stdout + done.stderr
    assert not is_alive(pid)


async def test_what_a_cancellation_stopped_is_no_tolerated_failure_when_read_back(store):
    with DAG("tolerant") as dag:
        task(asyncio.sleep, max_failures=2).expand(delay=[0, 3600])
    async with Engine(store=store) as engine:
        await until(run := await engine.start(dag, run_id="r"), "sleep", "success")
        assert (await run.cancel()).states == {"sleep": "failed"}
    async with Engine(store=store) as engine:
        assert (await engine.get_run(dag, "r")).states == {"sleep": "failed"}

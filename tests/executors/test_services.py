"""A try in a worker has all that one in the engine's process has."""

import asyncio
import gc
import logging
import multiprocessing
import os
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta

import pytest

from asyncflow import (
    DAG,
    AirflowSkipException,
    Asset,
    BaseOperator,
    BaseSensorOperator,
    BashOperator,
    Connection,
    DagWarning,
    Engine,
    ExternalTaskSensor,
    Resource,
    TimeDeltaTrigger,
    TriggerDagRunOperator,
    Variable,
    load_dags,
    mask_secret,
    task,
    wait_for_signal,
)
from asyncflow.testing import run_dag
from tests.executors.conftest import in_warm_workers
from tests.support import python, run_once, run_task, until, write


async def test_a_task_a_dag_and_an_engine_each_choose(abroad):
    def pids(**options):
        with DAG("where", **options) as dag:
            task(os.getpid, task_id="plain")()
            task(os.getpid, task_id="here", executor="local")()
            task(os.getpid, task_id="there", executor=abroad["executor"])()
        return dag

    def are_abroad(run):
        return [run.result(name) != os.getpid() for name in ("plain", "here", "there")]

    local = abroad | {"executor": "local"}
    assert are_abroad(await run_once(pids(), **local)) == [False, False, True]
    assert are_abroad(await run_once(pids(), **abroad)) == [True, False, True]
    whole = pids(executor=abroad["executor"])
    assert are_abroad(await run_once(whole, **local)) == [True, False, True]
    assert are_abroad(await asyncio.to_thread(run_dag, whole)) == [False] * 3


def test_a_mistyped_executor_is_named():
    with pytest.raises(ValueError, match="`process`"):
        Engine(executor="processes")
    with DAG("typo"), pytest.warns(DagWarning, match="Did you mean `process`"):
        task(os.getpid, executor="proces")()


async def test_context_xcoms_variables_and_connections(abroad):
    @task
    async def first(ds=None, params=None, ti=None, task_state_store=None):
        Variable.set("left", "behind")
        task_state_store.set("seen", 1)
        ti.xcom_push("extra", {1, 2})
        return ds, params["size"], Variable.get("city"), Connection.get("db").port

    @task
    def second(value, item, ti=None, dag=None, expanded_ti_count=None):
        return value, item, expanded_ti_count, ti.xcom_pull("first", key="extra"), dag.task_ids

    with DAG("seen", params={"size": 1}) as dag:
        second.partial(value=first()).expand(item=["x", "y"])
        task(lambda: Variable.get("left"), task_id="last")() << dag.get_task("second")
    settings = {"variables": {"city": "Busan"}, "connections": {"db": "postgres://127.0.0.1:5/d"}}
    run = await run_once(dag, {"size": 3}, **settings, **abroad)
    assert run.result("second")[1] == (("2024-03-04", 3, "Busan", 5), "y", 2, {1, 2}, dag.task_ids)
    assert run.result("last") == "behind"


async def test_logs_are_live_and_masked(engine, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")

    @task
    def talk(ti=None):
        mask_secret("made-" + "there")
        logging.getLogger("library").warning("careful with made-there")
        ti.emit({"done": 0.5})
        print(Variable.get("api_token"))
        gate.read_text()
        raise ValueError("made-there")

    with DAG("talks") as dag:
        (task(lambda: Variable.set("api_token", "from-a-" + "worker"), task_id="set")() >> talk())
    lines = asyncio.Queue()
    engine.subscribe_to_output(lambda output: lines.put_nowait(output.entry.text))
    run = await engine.start(dag)
    assert [await lines.get(), await lines.get()] == ["careful with ***", "***"]
    gate.write_text("")
    assert (await run.wait()).get_task_instance("talk").reason == "ValueError: ***"
    assert [event.data async for event in run.events() if event.data] == [{"done": 0.5}]


@pytest.mark.parametrize("holds_a_lock", [False, True])
async def test_a_sensor_keeps_its_operator_between_pokes_and_blocks_no_task(abroad, holds_a_lock):
    class Third(BaseSensorOperator):
        template_fields = ("day",)

        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.day, self.pokes = "{{ ds }}", []

        def poke(self, context):
            self.lock = threading.Lock() if holds_a_lock else None
            self.pokes.append(self.day)
            print(self.pokes)
            return len(self.pokes) >= 3 and Variable.get("go", False)

    with DAG("sensing") as dag:
        Third(task_id="third", poke_interval=0.01)
        task(lambda: Variable.set("go", "yes"), task_id="opens", priority_weight=-1)()
    run = await run_once(dag, **abroad | {"processes": 1})
    assert str(["2024-03-04"] * 3) in run.get_task_instance("third").log and run.state == "success"


async def test_deferral_signals_and_other_runs(abroad):
    class Defers(BaseOperator):
        def execute(self, context):
            trigger = TimeDeltaTrigger(timedelta(seconds=0.01))
            self.defer(trigger=trigger, method_name="end", kwargs={"kept": (1, 2)})

        async def end(self, context, event, kept):
            return kept, os.getpid()

    class InPlace(TriggerDagRunOperator):
        def execute(self, context):
            super().execute(context)
            return "waited"

    with DAG("child") as child:
        Defers(task_id="defers")
    with DAG("parent") as parent:
        ExternalTaskSensor(
            task_id="sees", external_dag_id="child", external_task_id="defers", check_existence=True
        )
        wait_for_signal("go") >> InPlace(
            task_id="starts",
            trigger_dag_id="child",
            trigger_run_id="r",
            logical_date="{{ ds }}",
            wait_for_completion=True,
        )
    async with Engine(dags=[child], **abroad | {"processes": 1}) as engine:
        run = await engine.start(parent, logical_date="2024-03-04")
        await until(run, "sees", "up_for_reschedule")
        await engine.signal(parent, run.run_id, "go")
        assert ((await run.wait()).state, run.result("starts")) == ("success", "waited")
        kept, pid = (await engine.get_run("child", "r")).result("defers")
    assert kept == (1, 2) and pid != os.getpid()


async def test_callbacks_labels_and_assets_see_what_the_try_did(engine):
    seen, lock = [], threading.Lock()

    def note(context):
        with lock:
            seen.append((context["task"].op_kwargs["item"], context["mood"]))

    asset = Asset("table")

    @task(on_success_callback=note, map_index_template="{{ mood }}", outlets=[asset])
    def work(item, **context):
        context["ti"].get_template_context()["mood"] = f"glad of {item}"
        context["outlet_events"][asset].extra["rows"] = item

    with DAG("noted") as dag:
        reads = task(lambda inlet_events: inlet_events[asset][0].extra, task_id="reads")
        work.expand(item=[7]) >> reads.override(inlets=[asset])()
    run = await engine.run(dag)
    assert (seen, run.result("reads")) == ([(7, "glad of 7")], {"rows": 7})
    assert run.get_task_instance("work", 0).name == "work[glad of 7]"


class Awkward(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


async def test_errors_arrive_whole_or_as_text(engine):
    def fail(error):
        error.lock = threading.Lock()
        raise error

    with DAG("errors") as dag:
        task(lambda: fail(Awkward(code=7)), task_id="whole")()
        task(lambda: fail(KeyError(threading.Lock())), task_id="text")()
        task(lambda: fail(AirflowSkipException("no")), task_id="skip")()
        task(threading.Lock, task_id="result")()
    run = await engine.run(dag)
    whole, text, skip, result = map(run.get_task_instance, ("whole", "text", "skip", "result"))
    assert (type(whole.error), whole.error.code) == (Awkward, 7)
    assert (text.reason[:19], skip.state) == ("KeyError: <unlocked", "skipped")
    assert all("in fail\n    raise error" in each.log for each in (whole, text))
    assert "cannot pickle '_thread.lock'" in result.reason


async def test_only_the_code_that_runs_there_must_travel(abroad):
    lock, made = threading.Lock(), []

    @dataclass
    class Box:
        size: int

        def note(self):
            made.append(self.size)

    with DAG("mixed") as dag:
        box = task(lambda: lock.locked() or Box(1), task_id="here", executor="local")()
        task(lambda box: Box(box.size + 1), task_id="there")(box)
    (await run_once(dag, **abroad)).result("there").note()
    assert made == [2]
    refused = await run_task(task(lambda: lock.locked(), task_id="t", retries=3), **abroad)
    assert 'executor="local"' in refused.reason and refused.try_number == 1


async def test_a_resource_is_copied_if_it_can_be(abroad):
    with DAG("lent") as dag:
        task(lambda rates=Resource(): rates["krw"], task_id="data")()
        task(lambda lock=Resource(): None, task_id="live")()
    run = await run_once(dag, resources={"rates": {"krw": 3}, "lock": threading.Lock()}, **abroad)
    assert run.result("data") == 3
    assert 'needs a task with executor="local"' in run.get_task_instance("live").reason


async def test_a_file_is_loaded_in_the_worker_as_it_was_and_again_when_it_changes(engine, tmp_path):
    source = """
        import os, threading
        from dataclasses import dataclass
        from airflow.sdk import DAG, task
        from helper_of_a_file import WORD

        os.environ["SET_BY_FILE"], lock = "set", threading.Lock()

        @dataclass
        class Said:
            text: str

        @task
        def say():
            with lock:
                return Said(f"{WORD} %s {os.environ['SET_BY_FILE']}")

        with DAG("from_file"):
            say() >> say()
    """
    file = tmp_path / "flow.py"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SET_BY_FILE", "")
        for word in "old", "newer":
            write(tmp_path / "helper_of_a_file.py", f"WORD = {word!r}")
            dag = load_dags(write(file, source % word))["from_file"]
            file.write_text("edited since")
            assert (await engine.run(dag)).result("say__1").text == f"{word} {word} set"


@in_warm_workers
async def test_bash_runs_there_and_a_conf_value_stays_text(abroad):
    def build():
        BashOperator(task_id="say", bash_command="echo $PPID {{ dag_run.conf.word }}")

    pid, word = (await run_task(build, conf={"word": "hi"}, **abroad)).xcoms["return_value"].split()
    assert word == "hi" and int(pid) != os.getpid()
    assert "read as code" in (await run_task(build, conf={"word": "$(id)"}, **abroad)).reason


async def test_a_flood_of_output_and_a_large_value_get_through(engine):
    @task
    def flood():
        for number in range(20_000):
            print(number)
        return bytes(20_000_000)

    with DAG("large") as dag:
        task(len)(flood())
    run = await engine.run(dag)
    assert run.result("len") == 20_000_000 and "\n19999\n" in run.get_task_instance("flood").log


@in_warm_workers
async def test_a_run_keeps_its_files_classes_and_variables_through_a_reload(engine, tmp_path):
    source = """
        import sys
        from dataclasses import dataclass
        from asyncflow import DAG, Variable, task

        sys.stdout.fileno()
        WORD = Variable.get("word_at_the_top")

        @dataclass
        class Box:
            word: str

        with DAG("reloaded"):
            made = task(lambda: Box(WORD), task_id="make")()
            same = task(lambda box: box == Box("first") and box, task_id="here", executor="local")
            task(lambda box: box == Box("first"), task_id="there")(same(made))
    """
    Variable.set("word_at_the_top", "first")
    dag = load_dags(file := write(tmp_path / "reloaded.py", source))["reloaded"]
    Variable.set("word_at_the_top", "second")
    load_dags(file)
    assert (await engine.run(dag)).result("there") is True


async def test_a_worker_drops_the_dags_that_the_engine_has_dropped(abroad, tmp_path):
    source = """
        import gc
        from asyncflow import DAG, task

        @task
        def count():
            gc.collect()
            return sum(type(each) is DAG and each.dag_id == "dropped" for each in gc.get_objects())

        with DAG("dropped") as dag:
            count()
    """
    file = write(tmp_path / "dropped.py", source)
    async with Engine(history=0, **abroad) as engine:
        for _ in range(12):
            gc.collect()
            found = (await engine.run(load_dags(file)["dropped"])).result("count")
    assert found <= 3


async def test_what_an_import_puts_into_the_environment_holds_for_each_try(abroad, tmp_path):
    write(tmp_path / "dotenv_like.py", "import os; os.environ['AIRFLOW_VAR_FROM_IMPORT'] = 'set'")

    def read():
        sys.path.append(str(tmp_path))
        __import__("dotenv_like")
        return Variable.get("from_import")

    with DAG("imports") as dag:
        task(read)() >> task(read)()
    assert (await run_once(dag, **abroad)).result("read__1") == "set"


async def test_a_forked_child_prints_no_secret(capfd):
    def fork():
        child = multiprocessing.get_context("fork").Process(
            target=print, args=["sees", Variable.get("api_token")]
        )
        child.start()
        child.join()

    done = await run_task(task(fork), executor="process", variables={"api_token": "for-no-child"})
    assert "sees ***" in done.log and capfd.readouterr().out == ""


async def test_a_trigger_that_cannot_be_pickled_is_serialized(abroad):
    class Locked(TimeDeltaTrigger):
        def __init__(self):
            super().__init__(timedelta())
            self.lock = threading.Lock()

        def serialize(self):
            return "unused.Locked", {}

    class Defers(BaseOperator):
        def execute(self, context, event=None):
            return event or self.defer(trigger=Locked(), method_name="execute")

    assert (await run_task(lambda: Defers(task_id="t"), **abroad)).state == "success"


def test_a_scripts_cached_function_travels():
    done = python("""
        import asyncflow, functools
        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        with asyncflow.DAG("script", executor="process") as dag:
            asyncflow.task(lambda: fib(30), task_id="t")()
        print(asyncflow.run(dag).result("t"))
    """)
    assert done.stdout == "832040\n", done.stderr

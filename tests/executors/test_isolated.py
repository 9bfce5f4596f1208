"""Where we stand in for Airflow, each try of an Airflow file's code has a new process."""

import asyncio
import dataclasses
import json
import os
import signal
import sys
import textwrap
from contextlib import asynccontextmanager
from importlib import import_module

import psutil
import pytest

from asyncflow import DAG, DagFolder, Engine, Scheduler, Setting, Store, load_dags, task
from asyncflow.executors import isolated
from tests.support import (
    COMMAND,
    command,
    eventually,
    is_alive,
    run_once,
    until,
    wait_until,
    write,
)

HEAD = """\
import os, subprocess, sys, threading, time
from datetime import timedelta
from pathlib import Path
from airflow.sdk import DAG, Connection, Variable, task
HERE = Path(__file__).parent
"""


@pytest.fixture(params=["forked", "spawned"])
def either_start(request, monkeypatch):
    monkeypatch.setattr(isolated, "CAN_FORK", request.param == "forked")


@pytest.fixture
def serve(tmp_path):
    """Gives an engine that serves that text, and the DAG `d`."""

    @asynccontextmanager
    async def serve(text, **options):
        write(tmp_path / "dags" / "d.py", HEAD + textwrap.dedent(text))
        async with (
            Engine(delays=False, **options) as engine,
            Scheduler(engine) as scheduler,
            DagFolder(scheduler, tmp_path / "dags") as folder,
        ):
            while "d" not in scheduler.dags:
                assert not folder.errors
                await asyncio.sleep(0.01)
            yield engine, scheduler.dags["d"]

    return serve


@pytest.fixture
def run_text(serve):
    async def run_text(text, **options):
        async with serve(text, **options) as (engine, dag):
            return await engine.run(dag)

    return run_text


def results(run):
    return {
        each.name: each.xcoms.get("return_value") if each.state == "success" else each.reason
        for each in run.get_task_instances()
    }


WHERE = """
    import os
    from {module} import DAG, task

    async def on_loop():
        return os.getpid()

    with DAG("d"):
        task(os.getpid, task_id="plain")(), task(on_loop)()
        task(os.getpid, task_id="named", executor="local")()
"""


@pytest.mark.parametrize(
    ("module", "options", "processes"),
    [("airflow.sdk", [], 3), ("airflow.sdk", ["--executor=local"], 1), ("asyncflow", [], 1)],
)
def test_the_command_isolates_airflows_dags_unless_told_otherwise(
    tmp_path, module, options, processes
):
    file = write(tmp_path / "d.py", WHERE.format(module=module))
    tasks = json.loads(command("run", file, "--json", *options).stdout)["tasks"]
    assert len({each["xcom"]["return_value"] for each in tasks}) == processes


async def test_a_program_keeps_an_airflow_dag_in_its_own_process(tmp_path):
    dags = load_dags(write(tmp_path / "d.py", WHERE.format(module="airflow.sdk")))
    assert set(results(await run_once(dags["d"])).values()) == {os.getpid()}


async def test_bash_empty_tasks_and_built_in_waits_need_no_python_process(run_text):
    run = await run_text("""
        from airflow.providers.standard.operators.bash import BashOperator
        from airflow.providers.standard.operators.empty import EmptyOperator
        from airflow.providers.standard.sensors.filesystem import FileSensor

        with open(HERE / "loads", "a") as loads:
            print(os.getpid(), file=loads)

        with DAG("d"):
            bash = BashOperator(task_id="bash", bash_command=f"echo $PPID $(wc -l < {HERE}/loads)")
            EmptyOperator(task_id="empty") >> FileSensor(task_id="file", filepath=__file__) >> bash
    """)
    assert run.result("bash") == f"{os.getpid()} 2"  # The trial's load, and the engine's.


async def test_bash_gets_a_process_for_the_projects_macros(run_text):
    run = await run_text("""
        from airflow.providers.standard.operators.bash import BashOperator
        COLUMNS = ["id"]

        def columns():
            COLUMNS.append("at")
            return ",".join(COLUMNS)

        with DAG("d", user_defined_macros={"columns": columns}):
            a, b = (BashOperator(task_id=n, bash_command="echo {{ columns() }}") for n in "ab")
            a >> b
    """)
    assert results(run) == {"a": "id,at", "b": "id,at"}


async def test_bash_sees_a_config_file_as_it_is_now(run_text, tmp_path):
    target = write(tmp_path / "target.txt", "old")
    run = await run_text(f"""
        from pathlib import Path
        from airflow.providers.standard.operators.bash import BashOperator
        FILE = Path("{target}")

        with DAG("d"):
            choose = task(lambda: FILE.write_text("new"), task_id="choose")()
            choose >> BashOperator(task_id="load", bash_command=f"echo {{FILE.read_text()}}")
    """)
    assert run.result("load") == "new"


async def test_bash_sees_a_top_level_variable_as_it_is_now(run_text):
    run = await run_text("""
        from airflow.providers.standard.operators.bash import BashOperator
        from airflow.sdk import Variable
        BATCH = Variable.get("batch", "old")

        with DAG("d"):
            choose = task(lambda: Variable.set("batch", "new"), task_id="choose")()
            choose >> BashOperator(task_id="load", bash_command=f"echo {BATCH}")
    """)
    assert run.result("load") == "new"


@pytest.mark.usefixtures("either_start")
async def test_a_try_sees_nothing_that_another_did(run_text, tmp_path):
    write(tmp_path / "dags" / "helper.py", "import os\nSEEN, LOADED_IN = [], os.getpid()")
    run = await run_text("""
        import json, helper
        from airflow.providers.standard.operators.bash import BashOperator
        ROWS = []

        @task
        def meddle(number):
            found = (
                ROWS, helper.SEEN, helper.LOADED_IN == os.getpid(), os.environ.get("TARGET"),
                os.getcwd(), "/odd" in sys.path, json.dumps(1),
                "left" in [each.name for each in threading.enumerate()],
            )
            found = repr(found)
            ROWS.append(1), helper.SEEN.append(1), os.chdir("/"), sys.path.append("/odd")
            os.environ["TARGET"], json.dumps = "staging", lambda *_, **__: "patched"
            threading.Thread(target=time.sleep, args=(600,), name="left", daemon=True).start()
            return found

        with DAG("d"):
            bash = BashOperator(task_id="bash", bash_command="echo ${TARGET:-production}")
            meddle.override(max_active_tis_per_dag=1).expand(number=[1, 2, 3]) >> bash
    """)
    assert run.result("meddle") == [repr(([], [], True, None, os.getcwd(), False, "1", False))] * 3
    assert run.result("bash") == "production"


async def test_no_two_tries_draw_the_same_random_numbers(run_text):
    run = await run_text("""
        import random, uuid, numpy

        with DAG("d"):
            draw = lambda n: [random.random(), float(numpy.random.rand()), uuid.uuid4().hex]
            task(draw, task_id="draw").expand(n=[1, 2, 3])
    """)
    assert len({each for drawn in run.result("draw") for each in drawn}) == 9


async def test_a_try_is_on_the_main_thread_with_airflows_variables(run_text):
    run = await run_text("""
        import asyncio, signal

        def look():
            signal.signal(signal.SIGALRM, lambda *_: None)
            return [os.environ[f"AIRFLOW_CTX_{n}"] for n in ("DAG_ID", "TASK_ID", "TRY_NUMBER")]

        async def on_loop():
            return look()

        @task
        def old_style():
            find = asyncio.get_event_loop if sys.version_info < (3, 14) else asyncio.new_event_loop
            return find().run_until_complete(asyncio.sleep(0, "ok"))

        with DAG("d"):
            task(look)(), task(on_loop)(), old_style()
    """)
    expected = {"look": ["d", "look", "1"], "on_loop": ["d", "on_loop", "1"], "old_style": "ok"}
    assert results(run) == expected


@pytest.mark.parametrize("executor", [None, "process"])
async def test_threads_and_children_have_the_file_the_settings_and_the_log(
    run_text, tmp_path, store_file, executor
):
    write(tmp_path / "dags" / "helper.py", "FACTOR = 10")
    with Store(store_file) as store:
        store.put("variable", {"api_token": Setting("Kw1xabc")})
        store.put("connection", {"db": Setting("postgres://me@warehouse/d")})
    text = """
        import logging, multiprocessing, helper
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

        def work(number):
            token = Variable.get("api_token")
            print("printed", token, flush=True)
            logging.getLogger("library").error("logged %s", token)
            return number * helper.FACTOR, len(token), Connection.get("db").host

        @task
        def spread(how):
            start = how != "thread" and multiprocessing.get_context(how)
            with ProcessPoolExecutor(1, start) if start else ThreadPoolExecutor(1) as pool:
                return pool.submit(work, 2).result()

        with DAG("d"):
            spread.expand(how=["thread", "fork", "spawn", "forkserver"])
    """
    run = await run_text(text, store=store_file, executor=executor)
    assert list(results(run).values()) == [(20, 7, "warehouse")] * 4
    for each in run.get_task_instances():
        assert "printed ***" in each.log and "logged ***" in each.log


async def test_what_goes_to_descriptors_1_and_2_is_in_the_log_masked(abroad, capfd):
    @task
    def talk():
        import ctypes
        import subprocess

        from asyncflow import Variable

        token = Variable.get("api_token")
        os.write(1, f"one {token[:3]}".encode())
        os.write(1, f"{token[3:]} \xe9\n".encode())
        subprocess.run(["sh", "-c", 'echo two "$0" >&2', token], check=True)
        print("three")
        Variable.get("absent", None)  # A print and a descriptor travel apart, so let it arrive.
        ctypes.CDLL(None).printf(b"four")

    with DAG("talks") as dag:
        talk()
    run = await run_once(dag, variables={"api_token": "Kw1xabc"}, **abroad)
    said = [(each.level, each.text) for each in run.get_task_instance("talk").tries[0].output]
    assert said == [
        ("stdout", "one *** é"),
        ("stderr", "two ***"),
        ("stdout", "three"),
        ("stdout", "four"),
    ]
    assert "Kw1xabc" not in "".join(capfd.readouterr())


async def test_a_hung_try_is_gone_with_its_children_before_its_retry(run_text):
    run = await run_text("""
        from tests.support import is_alive

        @task(execution_timeout=timedelta(seconds=2), retries=1)
        def charge(ti=None):
            if ti.try_number > 1:
                return [is_alive(pid) for pid in (HERE / "pids").read_text().split()]
            daemon = "setsid sleep 600 > /dev/null 2>&1 & echo $!"
            orphan = subprocess.check_output(["sh", "-c", daemon], text=True)
            bare = subprocess.Popen(["/bin/sleep", "600"], env={}, start_new_session=True)
            (HERE / "pids").write_text(f"{os.getpid()} {bare.pid} {orphan}")
            while True:
                try:
                    time.sleep(600)
                except BaseException:
                    pass

        with DAG("d"):
            charge()
    """)
    assert results(run) == {"charge": [False] * 3}


@pytest.mark.usefixtures("either_start")
async def test_a_segfault_fails_only_its_task_and_says_where(run_text):
    run = await run_text("""
        import ctypes

        with DAG("d"):
            crash = task(lambda: ctypes.string_at(0), task_id="crash")()
            crash >> task(lambda: "alive", task_id="after", trigger_rule="all_done")()
    """)
    assert "signal 11" in results(run)["crash"] and run.result("after") == "alive"
    assert 'd.py", line 10' in run.get_task_instance("crash").log


STUCK = """
    from airflow.providers.standard.operators.bash import BashOperator
    import ctypes

    @task
    def stuck():
        plain, apart = (subprocess.Popen(["sleep", "600"], start_new_session=n) for n in (0, 1))
        print("pids", os.getpid(), plain.pid, apart.pid, "end")
        ctypes.PyDLL(None).sleep(600)

    with DAG("d"):
        stuck(), stuck.override(executor="process")()
        BashOperator(task_id="bash", bash_command="sleep 600 & echo pid''s $$ $! end; wait")
"""


def pids_of(engine):
    said = (line.split('"pids')[1].split("end")[0] for line in engine.stdout if '"pids' in line)
    return " ".join(next(said) for _ in range(3)).split()


def test_a_killed_engine_leaves_no_process_behind(tmp_path, spawn):
    file = write(tmp_path / "d.py", HEAD + textwrap.dedent(STUCK))
    pids = pids_of(engine := spawn([*COMMAND, "run", file]))
    engine.kill()
    wait_until(lambda: not any(map(is_alive, pids)))
    assert len(pids) == 8


async def test_a_frozen_engines_tries_are_gone_before_another_can_retry_them(
    tmp_path, spawn, database
):
    file = write(tmp_path / "d.py", HEAD + textwrap.dedent(STUCK))
    frozen = spawn([*COMMAND, "run", file, "--run-id=r", "--store", database, "--lease=4"])
    pids = pids_of(frozen)
    frozen.send_signal(signal.SIGSTOP)
    with DAG("d") as dag:  # Its takeover must find nothing left to end.
        for name in ("stuck", "stuck__1", "bash"):
            task(lambda: None, task_id=name)()
    alive = []
    async with Engine(store=database, lease=4, resume=False) as engine:
        engine.subscribe(lambda _: alive.append([pid for pid in pids if is_alive(pid)]))
        await engine.run(dag, run_id="r")
    assert alive[0] == []


async def test_a_sensor_holds_no_process_between_pokes(serve):
    text = """
        @task.sensor(poke_interval=600, timeout=6000)
        def look():
            print(os.getpid())
            return False

        with DAG("d"):
            look()
    """
    async with serve(text) as (engine, dag):
        run = await engine.start(dag)
        await until(run, "look", "up_for_reschedule")
        pid = run.get_task_instance("look").tries[0].output[0].text
        await asyncio.to_thread(wait_until, lambda: not is_alive(pid))
        await run.cancel()


@pytest.mark.parametrize(("mode", "count"), [("poke", 3), ("reschedule", 1)])
async def test_a_trys_pokes_share_their_variables_as_in_airflow(run_text, tmp_path, mode, count):
    write(tmp_path / "dags" / "helper.py", "SEEN = []")
    write(tmp_path / "dags" / "late.py", "CALLS = 0")
    run = await run_text(f"""
        from airflow.sdk import PokeReturnValue
        from helper import SEEN
        import helper
        LOCK, NUMBERS = None, iter(range(1, 9))

        class Tally:
            pokes = 0

        def build():
            enclosed = 0

            @task.sensor(poke_interval=0.01, mode="{mode}")
            def look(task_reschedule_count):
                global LOCK
                nonlocal enclosed
                import late
                LOCK = LOCK or threading.Lock()
                SEEN.append(1)
                enclosed, Tally.pokes, late.CALLS = enclosed + 1, Tally.pokes + 1, late.CALLS + 1
                os.environ["DOTS"] = os.environ.get("DOTS", "") + "."
                counts = [enclosed, Tally.pokes, late.CALLS, len(helper.SEEN), next(NUMBERS)]
                counts.append(len(os.environ["DOTS"]))
                return PokeReturnValue(task_reschedule_count == 2, counts)

            return look

        with DAG("d"):
            build()()
    """)
    assert results(run) == {"look": [count] * 6}


async def test_a_sensor_keeps_its_process_for_what_cannot_be_pickled(run_text):
    run = await run_text("""
        from airflow.sdk import BaseSensorOperator, PokeReturnValue
        PAGES = (page for page in "abc")

        class Reading(BaseSensorOperator):
            pages = None

            def poke(self, context):
                self.pages = self.pages or (page for page in "abc")
                return PokeReturnValue((page := next(self.pages)) == "c", page)

        @task.sensor(poke_interval=0.01, timeout=60)
        def variable():
            return PokeReturnValue((page := next(PAGES)) == "c", page)

        with DAG("d"):
            Reading(task_id="attribute", poke_interval=0.01, timeout=60)
            variable()
    """)
    assert results(run) == {"attribute": "c", "variable": "c"}


IN_PLACE = """
    from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator

    with DAG("child"):
        task(lambda: 1, task_id="leaf")()

    @task
    def parent(**context):
        start = {"task_id": "s", "trigger_dag_id": "child"}
        TriggerDagRunOperator(**start, wait_for_completion=True).execute(context)
        return "ended"

    with DAG("d"):
        parent()
"""


@pytest.mark.parametrize("executor", ["local", "isolated", "process"])
async def test_waiting_in_place_frees_the_only_worker(run_text, executor, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "1")
    run = await run_text(IN_PLACE, executor=executor, processes=1, threads=1)
    assert results(run) == {"parent": "ended"}


async def test_waiting_in_place_frees_the_only_place_in_a_dask_queue(run_text, cluster):
    text = IN_PLACE.replace("@task\n", "@task(queue='reports')\n")
    text = text.replace('task_id="leaf"', 'task_id="leaf", queue="reports"')
    run = await run_text(text, executor="dask", dask=cluster.address)
    assert results(run) == {"parent": "ended"}


async def test_as_many_run_at_once_as_parallelism_says(serve, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "3")
    text = """
        with DAG("d"):
            task(lambda n: print("at work") or time.sleep(600), task_id="t").expand(n=range(5))
    """
    said = asyncio.Queue()
    async with serve(text) as (engine, dag):
        engine.subscribe_to_output(said.put_nowait)
        run = await engine.start(dag)
        for _ in range(3):
            await said.get()
        states = sorted(each.state for each in run.get_task_instances())
        await run.cancel()
    assert states.count("running") == 3 and len(states) == 5


async def test_a_callback_whose_process_was_still_loading_is_owed_after_a_restart(
    serve, tmp_path, store_file
):
    text = """
        import time

        if (HERE / "has_run").exists() and not (HERE / "loading").exists():
            (HERE / "loading").touch()
            time.sleep(900)

        def note(context):
            with open(HERE / "called", "a") as file:
                file.write("called")

        with DAG("d", on_success_callback=note):
            task(lambda: (HERE / "has_run").touch(), task_id="t")()
    """
    async with serve(text, store=store_file, grace_period=0) as (engine, dag):
        await engine.start(dag, run_id="r")
        await eventually((tmp_path / "dags/loading").exists)
    async with serve(text, store=store_file) as (engine, dag):
        assert (await engine.run(dag, run_id="r")).state == "success"
    assert (tmp_path / "dags/called").read_text() == "called"


async def test_callbacks_run_in_children_and_a_crash_there_stops_nothing(run_text, tmp_path):
    run = await run_text("""
        MARKS = []

        def note(context):
            MARKS.append(1)
            with open(HERE / "called", "a") as file:
                print(os.getpid(), len(MARKS), repr(context.get("exception")), file=file)

        with DAG("d", on_failure_callback=note):
            fail = lambda: MARKS.append(1) or 1 / 0
            task(fail, task_id="t", on_failure_callback=[lambda _: os._exit(1), note, note])()
    """)
    calls = [line.split(" ", 1) for line in (tmp_path / "dags/called").read_text().splitlines()]
    assert run.state == "failed" and len({os.getpid(), *(int(pid) for pid, _ in calls)}) == 3
    # The task's callbacks see its try's mark and each other's, and the DAG's does not.
    assert [rest for _, rest in calls] == [
        f"{n} ZeroDivisionError('division by zero')" for n in "231"
    ]


@pytest.mark.parametrize(
    "head",
    [
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import os\nLOG = os.open(os.devnull, os.O_WRONLY)",
        "",
    ],
    ids=["thread", "descriptor", "safe"],
)
async def test_a_package_is_imported_ahead_only_if_it_can_cross_a_fork(run_text, tmp_path, head):
    name = f"installed_{len(head)}"
    write(tmp_path / "site" / f"{name}.py", f"{head}\nimport os\nIMPORTED_IN = os.getpid()")
    (tmp_path / "site" / f"{name}-1.dist-info").mkdir()
    sys.path.append(str(tmp_path / "site"))
    run = await run_text(f"""
        import {name}

        with DAG("d"):
            task(lambda: {name}.IMPORTED_IN == os.getpid(), task_id="is_own")()
    """)
    assert run.result("is_own") == bool(head)


async def test_a_program_s_own_dag_has_its_packages_imported_ahead_too(tmp_path, monkeypatch):
    text = "import sys\nIS_AHEAD = 'httpx' in sys.modules\nimport httpx\ndef ask(): return IS_AHEAD"
    write(tmp_path / "own_tasks.py", text)
    monkeypatch.syspath_prepend(tmp_path)
    with DAG("d") as dag:
        task(import_module("own_tasks").ask)()
    async with Engine(executor="isolated") as engine:
        assert (await engine.run(dag)).result("ask") is True


async def test_a_package_sees_the_variable_that_its_file_sets_first(run_text, tmp_path):
    write(tmp_path / "site" / "reads_env.py", "import os\nMODE = os.environ.get('ITS_MODE')")
    (tmp_path / "site" / "reads_env-1.dist-info").mkdir()
    sys.path.append(str(tmp_path / "site"))
    run = await run_text("""
        os.environ["ITS_MODE"] = "strict"
        import reads_env

        with DAG("d"):
            task(lambda: reads_env.MODE, task_id="mode")()
    """)
    assert run.result("mode") == "strict" and "ITS_MODE" not in os.environ


@pytest.mark.parametrize("is_asked_first", [False, True])
async def test_a_fork_server_that_is_killed_is_replaced(serve, is_asked_first):
    text = """
        with DAG("d"):
            task(os.getppid)()
    """
    async with serve(text) as (engine, dag):
        server = (await engine.run(dag)).result("getppid")
        if is_asked_first:  # The second run finds no spare process, and waits for the server.
            os.kill(server, signal.SIGSTOP)
            runs = [await engine.start(dag) for _ in range(2)]
            await until(runs[1], "getppid", "queued")
        os.kill(server, signal.SIGKILL)
        await asyncio.to_thread(wait_until, lambda: not is_alive(server))
        parents = [(await engine.run(dag)).result("getppid") for _ in range(3)]
        assert not is_asked_first or {(await run.wait()).state for run in runs} == {"success"}
    assert len({server, parents[-1], os.getpid()}) == 3


async def test_a_function_that_map_was_given_runs_in_the_tries(run_text):
    run = await run_text("""
        from airflow.providers.standard.operators.bash import BashOperator
        os.environ["STAGE"] = "prod"

        def path(number):
            return f"echo {os.environ['STAGE']}/{number}" if number else os._exit(3)

        with DAG("d"):
            numbers = task(lambda: [0, 1], task_id="numbers")()
            task(lambda pair: pair, task_id="show").expand(pair=numbers.map(path).zip(numbers))
            BashOperator.partial(task_id="bash").expand(bash_command=numbers.map(path))
    """)
    found = results(run)
    assert (found["show[1]"], found["bash[1]"]) == (("echo prod/1", 1), "prod/1")
    assert "exited with code 3" in found["show[0]"]


async def test_a_run_keeps_the_helpers_that_it_began_with(serve, tmp_path):
    helper = write(tmp_path / "dags" / "helper.py", "def work(): return 'v1'")
    text = """
        import helper

        with DAG("d"):
            edit = lambda: (HERE / "helper.py").write_text("def renamed(): return 'v2'")
            task(edit, task_id="edit")() >> task(lambda: helper.work(), task_id="use")()
    """
    async with serve(text) as (engine, dag):
        assert (await engine.run(dag)).result("use") == "v1" and "v2" in helper.read_text()


@pytest.mark.parametrize("executor", ["isolated", "process"])
@pytest.mark.parametrize("left", ["d a", "other"], ids=["a task", "the DAG"])
async def test_a_run_keeps_what_its_config_file_no_longer_builds(serve, tmp_path, executor, left):
    write(config := tmp_path / "dags/names.txt", "d a b")
    text = """
        dag_id, *names = (HERE / "names.txt").read_text().split()

        def note(context):
            with open(HERE / "alerts", "a") as file:
                print(context["ti"].task_id, repr(context["exception"]), file=file)

        def load(name):
            raise KeyError(name)

        with DAG(dag_id, on_failure_callback=note):
            for name in names:
                task(load if name == "b" else repr, task_id=name, on_failure_callback=note)(name)
    """
    async with serve(text, executor=executor) as (engine, dag):
        config.write_text(left)
        run = await engine.run(dag)
    assert run.states == {"a": "success", "b": "failed"}
    assert (tmp_path / "dags/alerts").read_text().splitlines() == ["b KeyError('b')"] * 2


@pytest.mark.parametrize("executor", ["isolated", "local"])
@pytest.mark.parametrize(("deferrable", "calls"), [(False, 1), (True, 2)])
async def test_waiting_for_a_triggered_run_calls_a_hook_as_often_as_in_airflow(
    run_text, tmp_path, executor, deferrable, calls
):
    text = f"""
        from airflow.operators.trigger_dagrun import TriggerDagRunOperator

        def note(word):
            return lambda *_: (HERE / f"{{word}} {{os.urandom(4).hex()}}").touch()

        with DAG("child"):
            task(int)()
        with DAG("d"):
            hooks = dict(pre_execute=note("before"), post_execute=note("after"))
            options = dict(wait_for_completion=True, deferrable={deferrable}, **hooks)
            TriggerDagRunOperator(task_id="t", trigger_dag_id="child", **options)
    """
    assert (await run_text(text, executor=executor)).state == "success"
    words = [each.name.split()[0] for each in tmp_path.glob("dags/* *")]
    assert sorted(words) == ["after", *["before"] * calls]


async def test_a_shorter_config_shifts_no_task_s_work_and_escapes_no_skip(serve, tmp_path):
    write(config := tmp_path / "dags/names.txt", "a b c")
    text = """
        with DAG("d"):
            gate = task.short_circuit(lambda: False, task_id="gate")()
            for name in (HERE / "names.txt").read_text().split():
                task(lambda table: table, task_id="load")(name)
                gate >> task(int, task_id=f"after_{name}")()
    """
    async with serve(text) as (engine, dag):
        config.write_text("b c")
        run = await engine.run(dag)
    assert [run.result(name) for name in ("load", "load__1", "load__2")] == ["a", "b", "c"]
    assert {run.states[f"after_{name}"] for name in "abc"} == {"skipped"}


@pytest.mark.parametrize("executor", ["isolated", "process"])
@pytest.mark.parametrize("argument", ["1", "LOCK"])
async def test_after_a_config_change_tasks_still_share_the_file_s_modules(
    serve, tmp_path, executor, argument
):
    write(config := tmp_path / "dags/names.txt", "a b")
    write(tmp_path / "dags/errors.py", "class Boom(Exception): pass\ndef boom(): raise Boom")
    text = f"""
        import functools, pickle, threading
        from errors import Boom

        LOCK, SEEN = threading.Lock(), []

        class Row: pass

        UNSET, MISSING = object(), Row()

        @functools.lru_cache
        def client():
            return threading.Lock()

        def note(context):
            (HERE / "seen").write_text(repr(SEEN))

        with DAG("d"):
            for each in (HERE / "names.txt").read_text().split():
                def load(_, name=each, limits=(UNSET, MISSING)):
                    from errors import boom

                    assert limits == (UNSET, MISSING)
                    with LOCK, client():
                        SEEN.append(pickle.dumps(Row()) and "row")
                    try:
                        boom()
                    except Boom:
                        return name

                task(load, task_id=each, on_success_callback=note)({argument})
    """
    async with serve(text, executor=executor) as (engine, dag):
        config.write_text("a b c")
        run = await engine.run(dag)
    assert results(run) == {"a": "a", "b": "b"}
    assert executor == "process" or (tmp_path / "dags/seen").read_text() == "['row']"


@pytest.mark.parametrize("executor", ["isolated", "process"])
async def test_after_a_config_change_every_sentinel_is_still_itself(serve, tmp_path, executor):
    write(config := tmp_path / "dags/names.txt", "a b c")
    write(
        tmp_path / "dags/ops.py",
        """
        import dataclasses
        from airflow.sdk import BaseOperator

        UNSET = object()

        class Export(BaseOperator):
            ALL = object()

            def __init__(self, given=(UNSET, ALL, dataclasses.MISSING), **options):
                super().__init__(**options)
                self.given = given

            def execute(self, context):
                return self.given == (UNSET, self.ALL, dataclasses.MISSING)
        """,
    )
    text = """
        from ops import UNSET, Export

        with DAG("d"):
            for each in (HERE / "names.txt").read_text().split():
                Export(task_id=each)
    """
    async with serve(text, executor=executor) as (engine, dag):
        config.write_text("a b c d")
        assert results(await engine.run(dag)) == dict.fromkeys("abc", True)


@pytest.mark.parametrize("executor", ["isolated", "process"])
async def test_so_is_one_in_a_list_that_is_mapped_over(serve, executor):
    text = """
        UNSET = object()
        with DAG("d"):
            task(lambda given: given is UNSET, task_id="t").expand(given=[UNSET, None])
    """
    async with serve(text, executor=executor) as (engine, dag):
        assert (await engine.run(dag)).result("t") == [True, False]


async def test_and_so_is_an_isolated_operator_s_default_list(run_text):
    run = await run_text("""
        from airflow.sdk import BaseOperator

        ALL = ["*"]

        class Export(BaseOperator):
            def __init__(self, columns=ALL, **options):
                super().__init__(**options)
                self.columns = columns

            def execute(self, context):
                return self.columns is ALL

        with DAG("d"):
            Export(task_id="t")
    """)
    assert run.result("t") is True


@pytest.mark.parametrize(("argument", "warns"), [("Mode.AUTO", False), ("Unreadable()", True)])
async def test_a_config_change_fails_no_task_for_another_s_argument(
    serve, tmp_path, caplog, argument, warns
):
    write(config := tmp_path / "dags/names.txt", "a")
    text = f"""
        import enum

        class Mode(enum.Enum):
            AUTO = object()

        class Unreadable:
            def __reduce__(self):
                return int, ("no number",)

        with DAG("d"):
            task(lambda given={argument}: 1, task_id="holder")()
            for each in (HERE / "names.txt").read_text().split():
                task(lambda: 2, task_id=each)()
    """
    async with serve(text) as (engine, dag):
        config.write_text("a b")
        assert results(await engine.run(dag)) == {"holder": 1, "a": 2}
    assert ("builds other tasks now" in caplog.text) is warns


async def test_a_sentinel_of_a_library_is_itself_in_a_program_s_own_dag(abroad):
    with DAG("d") as dag:
        task(lambda given=dataclasses.MISSING: given is dataclasses.MISSING, task_id="t")()
    assert (await run_once(dag, **abroad)).result("t") is True


@pytest.mark.parametrize("executor", ["isolated", "process", "local"])
async def test_pokes_and_callbacks_see_the_operator_as_its_try_left_it(
    run_text, executor, tmp_path
):
    text = """
        import time
        from datetime import timedelta
        from airflow.sdk import BaseSensorOperator

        UNSET = object()

        class Job(BaseSensorOperator):
            def __init__(self, hangs, since=UNSET, **options):
                ends = dict.fromkeys(["on_success_callback", "on_failure_callback"], self.note)
                super().__init__(poke_interval=0, **ends, **options)
                self.hangs, self.since, self.scratch, self.rows = hangs, since, 1, []
                self.report = {"rows": self.rows, "limit": UNSET}

            def poke(self, context):
                self.rows.append(self.since is self.report["limit"] is UNSET)
                vars(self).pop("scratch", None)
                context["job"] = "j1"
                while self.hangs and "late" not in (HERE / "seen").read_text():
                    time.sleep(0.01)
                return len(self.rows) == 2

            def note(self, context):
                with (HERE / "seen").open("a") as file:
                    left = self.report["rows"], hasattr(self, "scratch"), context["job"]
                    print(self.task_id, *left, file=file)

        with DAG("d"):
            Job(task_id="plain", hangs=False) >> Job(
                task_id="late", hangs=True, execution_timeout=timedelta(seconds=2)
            )
    """
    await run_text(text, executor=executor)
    seen = sorted((tmp_path / "dags/seen").read_text().splitlines())
    assert seen == ["late [True] False j1", "plain [True, True] False j1"]


@pytest.mark.parametrize("executor", ["isolated", "process", "local"])
async def test_a_mapped_operator_s_own_callback_is_called(run_text, executor, tmp_path):
    text = """
        import threading
        from airflow.sdk import BaseOperator

        class Submit(BaseOperator):
            def __init__(self, name, **options):
                options.setdefault("on_success_callback", self.alert)  # Airflow always gives it.
                options.setdefault("execution_timeout", "no duration")  # And this.
                super().__init__(**options)
                self.name, self.state = name, {}
                self.on_failure_callback = [*self.on_failure_callback, self.alert]

            def execute(self, context):
                self.state.update(job=f"job {self.name}", lock=threading.Lock())
                assert self.name == "good"

            def alert(self, context):
                with (HERE / "seen").open("a") as file:
                    print(self.state["job"], file=file)

        with DAG("d"):
            submit = Submit.partial(task_id="submit").expand(name=["good", "bad"])
            submit.on_failure_callback = [lambda _: (HERE / "seen").write_text("paged, ")]
    """
    await run_text(text, executor=executor)
    assert (tmp_path / "dags/seen").read_text() == "paged, job bad\n"


@pytest.mark.parametrize("executor", ["isolated", "process"])
@pytest.mark.parametrize("part", ["None", "threading.Lock()"])
async def test_a_sensor_s_own_client_keeps_its_state(run_text, executor, part):
    text = f"""
        import threading
        from airflow.sdk import BaseSensorOperator, PokeReturnValue

        class Client:
            def __init__(self):
                self.cursor, self.part = 0, {part}

        class Feed(BaseSensorOperator):
            def __init__(self, **options):
                super().__init__(poke_interval=0, **options)
                self.client, self.pokes = Client(), 0

            def poke(self, context):
                self.client.cursor += 1
                self.pokes += 1
                return PokeReturnValue(self.pokes == 3, self.client.cursor)

        with DAG("d"):
            Feed(task_id="feed")
    """
    assert (await run_text(text, executor=executor)).result("feed") == 3


@pytest.mark.parametrize("executor", ["isolated", "process", "local"])
async def test_a_mapped_operator_s_own_hook_and_timeout_hold(run_text, executor, tmp_path):
    text = """
        import asyncio
        from datetime import timedelta
        from airflow.sdk import BaseOperator

        def alert(context):
            (HERE / "seen").write_text(str(context["ti"].map_index))

        class Own(BaseOperator):
            def __init__(self, seconds, on_failure_callback=alert, **options):
                options["on_failure_callback"] = on_failure_callback
                options["execution_timeout"] = timedelta(seconds=0.1 if seconds else 600)
                super().__init__(pre_execute=lambda _: setattr(self, "is_ready", True), **options)
                self.seconds, self.is_ready = seconds, False

            async def execute(self, context):
                await asyncio.sleep(self.seconds)
                return self.is_ready

        with DAG("d"):
            Own.partial(task_id="own").expand(seconds=[0, 3600])
    """
    run = await run_text(text, executor=executor)
    assert results(run) == {"own[0]": True, "own[1]": "timed out after 0.1 s"}
    assert (tmp_path / "dags/seen").read_text() == "1"


async def test_no_hook_follows_a_thread_that_has_outlived_its_try(run_text, tmp_path):
    text = """
        import threading
        from datetime import timedelta

        ENDED = threading.Event()

        def note(context, result):
            (HERE / "hooked").write_text(str(context["ti"].try_number))

        @task(execution_timeout=timedelta(seconds=0.05), retries=1, post_execute=note,
              on_retry_callback=lambda _: ENDED.set())
        def slow(ti):
            assert ti.try_number == 1 and ENDED.wait()

        with DAG("d"):
            slow()
    """
    run = await run_text(text, executor="local")
    assert run.get_task_instance("slow").try_number == 2
    assert not (tmp_path / "dags/hooked").exists()


@pytest.mark.parametrize("executor", ["isolated", "local", "process"])
async def test_a_try_s_task_equals_the_dag_s(run_text, executor):
    text = """
        def others(task, dag):
            unequal = [each.task_id for each in dag.tasks if each != task]
            return [unequal, [each.task_id for each in set(dag.tasks) - {task}]]

        with DAG("d"):
            task(others, task_id="a")(), task(others, task_id="b")()
    """
    run = await run_text(text, executor=executor)
    assert results(run) == {"a": [["b"], ["b"]], "b": [["a"], ["a"]]}


async def test_a_callback_has_the_values_that_its_trys_load_made(run_text):
    run = await run_text("""
        import uuid
        TOKEN = uuid.uuid4().hex
        sys.stdout.reconfigure(encoding="utf-8")

        with DAG("d"):
            task(lambda: TOKEN, task_id="t", on_success_callback=lambda _: print("has", TOKEN))()
    """)
    assert f"has {run.result('t')}" in run.get_task_instance("t").log


@pytest.mark.parametrize("kind", ["on_success_callback", "on_failure_callback"])
@pytest.mark.parametrize("method", ["def execute", "async def execute"])
async def test_callbacks_share_their_trys_process(run_text, kind, method, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "1")
    run = await run_text(f"""
        import atexit, sqlite3, tempfile, traceback
        from airflow.sdk import BaseOperator

        class Load(BaseOperator):
            {method}(self, context):
                self.folder, self.db = tempfile.TemporaryDirectory(), sqlite3.connect(":memory:")
                context["ti"].xcom_push("folder", self.folder.name)
                atexit.register(print, "exits")
                error = ValueError()
                error.lock = threading.Lock()
                if self.on_failure_callback:
                    raise error

        def look(context):
            own, error = context["task"], context.get("exception")
            own.seen = [os.path.isdir(own.folder.name), *own.db.execute("SELECT 2").fetchone()]
            if error:
                own.seen += [traceback.extract_tb(error.__traceback__)[-1].line, bool(error.lock)]

        async def tell(context):
            context["ti"].xcom_push("seen", [context["ti"].state, *context["task"].seen])
            print("tells")

        with DAG("d", on_failure_callback=print):
            Load(task_id="t", {kind}=[look, tell]), task(lambda: 1, task_id="other")()
    """)
    ti = run.get_task_instance("t")
    more = ["raise error", True] if kind == "on_failure_callback" else []
    assert ti.xcoms["seen"] == [ti.state, True, 2, *more]
    assert ti.log.index("tells") < ti.log.index("exits")
    assert not os.path.exists(ti.xcoms["folder"]) and run.states["other"] == "success"


@pytest.mark.parametrize("how", ["timeout", "cancel", "sigterm"])
async def test_so_do_those_of_a_try_that_was_stopped(serve, how, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__PARALLELISM", "1")
    text = f"""
        import atexit, sqlite3, traceback
        from airflow.sdk import BaseOperator

        class Load(BaseOperator):
            def execute(self, context):
                self.db, self.on_failure_callback = sqlite3.connect(":memory:"), [look, tell]
                self.child = subprocess.Popen(["sleep", "600"], start_new_session=True)
                atexit.register(time.sleep, 600)
                print(os.getpid())
                time.sleep(600)

            def on_kill(self):
                self.was_killed = True

        def look(context):
            own, frames = context["task"], traceback.extract_tb(context["exception"].__traceback__)
            context["seen"] = [own.was_killed, *own.db.execute("SELECT 2").fetchone()]
            context["seen"] += ["execute" in [each.name for each in frames], own.child.pid]

        def tell(context):
            context["ti"].xcom_push("seen", context["seen"])

        with DAG("d", on_failure_callback=print):
            Load(task_id="t", execution_timeout=timedelta(seconds={2 if how == "timeout" else 600}))
    """
    said = asyncio.Queue()
    async with serve(text) as (engine, dag):
        engine.subscribe_to_output(said.put_nowait)
        run = await engine.start(dag)
        pid = int((await said.get()).entry.text)
        if how == "sigterm":
            os.kill(pid, signal.SIGTERM)
        await (run.cancel() if how == "cancel" else run.wait())
        *seen, child = run.get_task_instance("t").xcoms["seen"]
        assert (run.state, seen) == ("failed", [True, 2, True])
        assert not (is_alive(pid) or is_alive(child))


@pytest.mark.parametrize("executor", ["isolated", "local", "process"])
async def test_a_callback_that_a_try_sets_handles_its_error_in_airflow_2(run_text, executor):
    text = """
        import traceback
        from airflow import DAG

        def alert(context):
            print("alert:", traceback.format_exc().splitlines()[-1])

        def work(task):
            task.on_failure_callback = alert
            raise KeyError("order")

        with DAG("d"):
            task(work)()
    """
    run = await run_text(text, executor=executor)
    assert "alert: KeyError: 'order'" in run.get_task_instance("work").log


@pytest.mark.parametrize("executor", ["isolated", "local", "process"])
async def test_a_mark_leaves_the_later_callbacks_their_operator(serve, tmp_path, executor):
    text = """
        def work(task):
            task.job = "job-42"
            raise ValueError

        def page(context):
            (HERE / "paging").touch()
            while not (HERE / "marked").exists():
                time.sleep(0.01)

        def clean_up(context):
            (HERE / "cleaned").write_text(context["task"].job)

        with DAG("d"):
            task(work, on_failure_callback=[page, clean_up])()
    """
    async with serve(text, executor=executor) as (engine, dag):
        run = await engine.start(dag)
        await eventually((tmp_path / "dags/paging").exists)
        await run.mark("work", "success")
        (tmp_path / "dags/marked").touch()
        await run.wait()
    assert (tmp_path / "dags/cleaned").read_text() == "job-42"


@pytest.mark.parametrize("executor", ["isolated", "process"])
async def test_a_teardown_waits_for_a_marked_try_to_stop(serve, tmp_path, executor):
    text = """
        @task
        def work():
            try:
                (HERE / "working").touch()
                time.sleep(600)
            finally:
                time.sleep(0.5)
                (HERE / "working").unlink()

        with DAG("d"):
            work() >> task(lambda: (HERE / "working").exists(), task_id="down")().as_teardown()
    """
    async with serve(text, executor=executor) as (engine, dag):
        run = await engine.start(dag)
        await eventually((tmp_path / "dags/working").exists)
        await run.mark("work", "success")
        assert await run.wait("down") is False


@pytest.mark.parametrize("executor", ["isolated", "local"])
async def test_max_tries_tells_the_last_try_after_a_clear(serve, executor):
    text = """
        @task(retries=1)
        def work(ti):
            is_last, ti.max_tries = ti.try_number > ti.max_tries, 0  # That changes nothing.
            raise ValueError(is_last)

        with DAG("d"):
            work()
    """
    async with serve(text, executor=executor) as (engine, dag):
        await (run := await engine.run(dag)).clear()
        tries = (await run.wait()).get_task_instance("work").tries
        assert [each.error.args[0] for each in tries] == [False, True, False, True]


async def test_a_try_does_not_wait_for_a_child_that_it_leaves(run_text):
    run = await run_text("""
        import multiprocessing

        @task
        def work():
            (child := multiprocessing.Process(target=time.sleep, args=[600])).start()
            return child.pid

        with DAG("d"):
            work()
    """)
    assert not is_alive(run.result("work"))


async def test_a_runs_timeout_calls_no_skipped_callback(run_text, tmp_path):
    run = await run_text(
        """
        import asyncio

        with DAG("d", dagrun_timeout=timedelta(seconds=0.2)):
            note = lambda context: (HERE / "called").touch()
            task(asyncio.sleep, on_skipped_callback=note)(600)
        """,
        executor="local",
    )
    assert run.states == {"sleep": "skipped"} and not (tmp_path / "dags/called").exists()


@pytest.mark.parametrize("callback", ["", "on_retry_callback=id", "on_failure_callback=id"])
async def test_what_a_failed_try_has_started_is_gone_before_its_retry(run_text, callback):
    run = await run_text(f"""
        from tests.support import is_alive

        @task(retries=1, {callback})
        def work(ti=None):
            if ti.try_number > 1:
                return is_alive((HERE / "pid").read_text())
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            (HERE / "pid").write_text(str(child.pid))
            raise ValueError

        with DAG("d"):
            work()
    """)
    assert run.result("work") is False


async def test_a_fork_server_reaps_its_children_before_it_leaves():
    """In a container, nothing else may."""
    with DAG("d") as dag:
        task(lambda: os.getppid(), task_id="parent", executor="isolated")()
    async with Engine() as engine:
        server = psutil.Process((await engine.run(dag)).result("parent"))
        await eventually(lambda: any(is_alive(each.pid) for each in server.children()))
        children = server.children()
    assert [each for each in children if each.is_running()] == []

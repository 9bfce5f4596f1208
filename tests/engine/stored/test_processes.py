"""Several engines on one store."""

import asyncio
import json
from functools import partial

import pytest

from asyncflow import (
    DAG,
    EmptyOperator,
    Engine,
    ExternalTaskSensor,
    Setting,
    Store,
    TaskNotFound,
    load_dags,
    task,
    wait_for_signal,
)
from asyncflow.store.writes import add_request
from tests.support import COMMAND, eventually, until, warm_python, write

WORKER = """
    import asyncio, os, sys
    from asyncflow import DAG, Engine, task

    @task(pool="two")
    async def work(number, run_id=None):
        with open("ledger", "a", buffering=1) as ledger:
            ledger.write(f"+1 {run_id} {number}\\n")
            await asyncio.sleep(0.001)
            ledger.write(f"-1 {run_id} {number}\\n")

    with DAG("shared", pools={"two": 2}) as dag:
        work.expand(number=list(range(6)))

    async def main():
        async with Engine(dags=[dag], store=sys.argv[1]) as engine:
            names = [*"abcd", f"own{os.getpid()}"]
            runs = await asyncio.gather(*(engine.run(dag, run_id=name) for name in names))
            print(*{run.state for run in runs}, engine.store_error)

    print("ready", flush=True)
    sys.stdin.readline()
    asyncio.run(main())
"""


def test_five_workers_share_runs_and_pools(tmp_path, store, spawn):
    workers = [spawn(WORKER, store) for _ in range(5)]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 5
    for worker in workers:
        worker.stdin.close()
    assert [worker.stdout.read() for worker in workers] == ["success None\n"] * 5
    lines = (tmp_path / "ledger").read_text().splitlines()
    assert len(lines) == len(set(lines)) == 2 * 6 * (4 + 5)
    running = 0
    for line in lines:
        running += int(line.split()[0])
        assert running <= 2


async def test_a_dead_owners_run_is_taken_over(tmp_path, store, spawn):
    file = write(
        tmp_path / "hangs.py",
        """
        import asyncio
        from asyncflow import DAG, task

        @task(on_interrupt="rerun")
        async def hang(ti=None):
            print("hanging")
            await asyncio.sleep(3600 * (ti.try_number == 1))

        with DAG("hangs"):
            hang()
        """,
    )
    owner = spawn([*COMMAND, "run", file, "--store", store, "--run-id", "r"])
    assert any("hanging" in line for line in owner.stdout)
    async with Engine(dags=load_dags(file), store=store) as engine:
        run = await engine.get_run("hangs", "r")
        assert (run.states, run.is_running_here) == ({"hang": "running"}, False)
        owner.kill()
        assert (await run.wait()).state == "success"
        states = [event.state async for event in run.events() if event.task_id]
    assert states == ["running", "up_for_retry", "running", "success"]


def gated(gate):
    async def wait():
        await gate.wait()
        return "through"

    with DAG("gated") as dag:
        EmptyOperator(task_id="first") >> task(wait)() >> EmptyOperator(task_id="last")
    return dag


async def test_clearing_waiting_and_cancelling_work_from_another_engine(store):
    dag = gated(gate := asyncio.Event())
    async with Engine(store=store) as owner, Engine(store=store) as other:
        for run_id in "cancelled", "cleared":
            await owner.start(dag, run_id=run_id)
            await until(await other.get_run("gated", run_id), "wait", "running")
        cancelled = await (await other.get_run("gated", "cancelled")).cancel()
        assert cancelled.states == {"first": "success", "wait": "failed", "last": "skipped"}
        cleared = await other.get_run("gated", "cleared")
        await cleared.clear("first", downstream=True)
        gate.set()
        assert (await cleared.wait()).result("wait") == "through"
        assert [each.try_number for each in cleared.get_task_instances()] == [2, 2, 1]


async def test_a_run_that_is_cleared_elsewhere_is_taken_up_by_an_engine_that_has_its_dag(store):
    dag = gated(gate := asyncio.Event())
    gate.set()
    async with Engine(dags=[dag], store=store) as server, Engine(store=store) as operator:
        await server.run(dag, run_id="r")
        run = await operator.get_run("gated", "r")
        await run.clear("last")
        assert (await run.wait()).get_task_instance("last").try_number == 2


async def test_an_ended_run_that_is_restarted_elsewhere_can_be_cancelled(store):
    dag = gated(gate := asyncio.Event())
    gate.set()
    async with Engine(store=store) as one, Engine(dags=[dag], store=store) as other:
        run = await one.run(dag, run_id="r")
        gate.clear()
        await (await other.get_run("gated", "r")).clear("wait")
        assert (await run.cancel()).state == "failed"


async def test_a_sensor_hears_of_another_engines_run(store):
    with DAG("watcher") as watcher:
        sensor = ExternalTaskSensor(
            task_id="watch", external_dag_id="gated", external_task_id="wait", poke_interval=3600
        )
        sensor >> task(lambda ti: ti.xcom_pull("wait", "gated", run_id="r"), task_id="read")()
    async with Engine(store=store) as one, Engine(store=store) as other:
        run = await one.start(watcher, logical_date="2024-03-04")
        await until(run, "watch", "up_for_reschedule")
        await other.start(gated(gate := asyncio.Event()), run_id="r", logical_date="2024-03-04")
        gate.set()
        assert (await run.wait()).result("read") == "through"


async def test_max_active_runs_holds_across_engines(store):
    dag = gated(gate := asyncio.Event())
    dag.max_active_runs = 1
    async with Engine(store=store) as one, Engine(store=store) as other:
        first = await one.start(dag)
        await until(first, "wait", "running")
        second = await other.start(dag)
        await other.run(DAG("empty"))
        assert second.state == "queued"
        gate.set()
        assert (await second.wait()).state == "success"


async def test_a_stored_pool_can_grow_while_tasks_wait_for_it(store):
    both = asyncio.Barrier(2)

    async def meet(number):
        await both.wait()

    with DAG("meeting") as dag:
        task(meet, pool="room").expand(number=[1, 2])
    Store(store).put("pool", {"room": Setting("1")})
    async with Engine(store=store) as engine:
        run = await engine.start(dag)
        await until(run, "meet", "running")
        engine.store.put("pool", {"room": Setting("2")})
        assert (await run.wait()).state == "success"


async def test_runs_whose_pool_was_deleted_go_on_once_it_is_back(store, caplog):
    with DAG("pooled") as dag:
        wait_for_signal("go") >> task(dict, task_id="work", pool="room")()
    Store(store).put("pool", {"room": Setting("1")})
    async with Engine(store=store) as engine:
        await until(await engine.start(dag, run_id="r"), "go", "up_for_reschedule")
        await engine.store.aput("pool", {"room": None})
    async with Engine(dags=[dag], store=store) as engine:
        await eventually(lambda: "cannot be resumed here" in caplog.text)
        await engine.signal(dag, "r", "go", 1)
        await engine.store.aput("pool", {"room": Setting("1")})
        assert (await (await engine.get_run(dag, "r")).wait()).state == "success"


def test_logs_are_followed_through_retries_and_a_command_cancels_another(
    tmp_path, default_store, spawn
):
    file = write(
        tmp_path / "talks.py",
        f"""
        from asyncflow import DAG, BashOperator
        with DAG("talks"):
            BashOperator(task_id="talk", retries=1, retry_delay=0, bash_command='''
                cd {tmp_path}
                echo try $AIRFLOW_CTX_TRY_NUMBER
                test -e go && exec sleep 600
                until test -e go; do sleep 0.01; done; exit 1''')
        """,
    )
    owner = spawn([*COMMAND, "run", file])
    assert any('"text": "try 1"' in line for line in owner.stdout)
    follower = spawn([*COMMAND, "logs", "talks", "talk", "--follow"])
    assert "try 1\n" in iter(follower.stdout.readline, "")
    (tmp_path / "go").touch()
    assert "try 2\n" in iter(follower.stdout.readline, "")
    cancelled = json.loads(spawn([*COMMAND, "runs", "cancel", "talks", "--json"]).stdout.read())
    assert (cancelled["state"], owner.wait()) == ("failed", 1)
    assert "the run was cancelled" in follower.stdout.read()


async def test_a_request_that_its_owner_cannot_read_is_refused(store):
    """Such as one from a later release."""
    with DAG("waits") as dag:
        wait_for_signal("go")
    async with Engine(store=store) as owner, Engine(store=store) as other:
        run = await owner.start(dag, run_id="r")
        key = (await asyncio.to_thread(other.store.find_run, "waits", "r")).id
        add = partial(add_request, run=key, request=b'{"type": "Pause"}')
        await asyncio.to_thread(other.store.database.write, add)
        await (await other.get_run(dag, "r")).mark("go", "success")
        assert (await run.wait()).state == "success"
        ((refusal,),) = await asyncio.to_thread(other.store.query, "SELECT refusal FROM requests")
        assert "Pause" in refusal


async def test_whoever_asks_an_owner_gets_the_owner_s_own_error(store):
    may_list = asyncio.Event()

    @task
    async def items(ti):
        return [0] if ti.try_number == 1 else await may_list.wait()

    with DAG("d") as dag:
        task(lambda item: None, task_id="each").expand(item=items()) >> wait_for_signal("go")
    async with Engine(store=store, grace_period=0) as owner, Engine(store=store) as other:
        await (run := await owner.start(dag, run_id="r")).wait("each")
        followed = await other.get_run(dag, "r")
        await run.clear("items", downstream=True)
        with pytest.raises(TaskNotFound, match="no instance 0"):
            await followed.mark("each", "success", 0)


@pytest.mark.parametrize("executor", ["local", "process"])
def test_a_secret_that_a_task_has_named_is_masked_after_a_crash_and_from_the_cache(store, executor):
    script = f"""
        import asyncio, os
        from asyncflow import DAG, Cache, Engine, mask_secret, task, wait_for_signal

        @task(cache=Cache(key=lambda: 1), executor={executor!r})
        def login():
            mask_secret(token := "sesame-" + "1234")
            return token

        with DAG("d") as dag:
            (token := login()) >> wait_for_signal("go") >> task(print)(token)

        async def main(run_id, crashes):
            async with Engine(store={str(store)!r}, dags=[dag]) as engine:
                run = await engine.start(dag, run_id=run_id)
                await run.wait("login")
                if crashes:
                    os._exit(0)
                await engine.signal(dag, run_id, "go")
                print((await run.wait()).get_task_instance("print").log)
        """
    runs = ("a", True), ("a", False), ("b", False)
    done = [warm_python(f"{script}asyncio.run(main{each})") for each in runs]
    assert [(each.stdout, each.stderr) for each in done[1:]] == [("***\n", "")] * 2


def test_a_secret_in_an_xcom_stays_masked_once_nobody_has_it(store, monkeypatch):
    script = f"""
        import asyncio
        from asyncflow import DAG, Connection, Engine, task
        from tests.support import client_of

        with DAG("d") as dag:
            task(lambda: "Bearer " + Connection.get("shop").password, task_id="header")()

        async def main():
            async with Engine(store={str(store)!r}, dags=[dag]) as engine:
                await engine.run(dag, run_id="r")
                answer = await client_of(engine).get("/api/dags/d/runs/r/tasks/header")
                print(answer.json()["xcoms"])

        asyncio.run(main())
        """
    for password in "the-first", "the-second":
        monkeypatch.setenv("AIRFLOW_CONN_SHOP", f"http://ann:{password}@shop")
        assert warm_python(script).stdout == "{'return_value': 'Bearer ***'}\n"

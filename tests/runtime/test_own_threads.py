"""Variables and Connections in a thread that a task starts, which lacks the task's context."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from asyncflow import DAG, AsyncflowError, Connection, Engine, Setting, Variable, task
from tests.support import run_task, until


def in_a_pool(work, **options):
    def call():
        with ThreadPoolExecutor() as pool:
            return pool.submit(work).result()

    return task(call, **options)


def in_the_loops_executor(work):
    async def call():
        return await asyncio.get_running_loop().run_in_executor(None, work)

    return task(call)


each_way = pytest.mark.parametrize("in_thread", [in_a_pool, in_the_loops_executor])
BUSAN = {"variables": {"city": "Busan"}, "connections": {"db": "postgres://busan/d"}}
SEOUL = {"variables": {"city": "Seoul"}, "connections": {"db": "postgres://seoul/d"}}


def read():
    return [Variable.get("city", "the default"), Connection.get("db").host]


@each_way
async def test_the_engines_own_are_read(any_store, in_thread):
    done = await run_task(in_thread(read), store=any_store, **BUSAN)
    assert done.xcoms == {"return_value": ["Busan", "busan"]}, done.reason


async def test_they_are_read_in_a_worker_process_too():
    done = await run_task(in_a_pool(read, executor="process"), processes=1, **BUSAN)
    assert done.xcoms == {"return_value": ["Busan", "busan"]}, done.reason


@each_way
async def test_stored_ones_are_read(store, in_thread):
    with DAG("reads") as dag:
        in_thread(read)()
    async with Engine(store=store) as engine:
        engine.store.put("variable", {"city": Setting("Busan")})
        engine.store.put("connection", {"db": Setting("postgres://busan/d")})
        assert (await engine.run(dag)).result("call") == ["Busan", "busan"]


@each_way
async def test_a_variable_that_is_set_is_the_engines(any_store, in_thread):
    key = uuid4().hex  # One that went astray would last as long as the process.
    with DAG("sets") as dag:
        (
            in_thread(lambda: Variable.set(key, "new"))()
            >> task(lambda: Variable.get(key), task_id="get")()
        )
    async with Engine(store=any_store) as engine:
        assert (await engine.run(dag)).result("get") == "new"
        assert not any_store or engine.store.get("variable", key) == "new"
    assert Variable.get(key, None) is None


@pytest.fixture
async def busy_neighbour():
    with DAG("busy") as dag:
        task(asyncio.Event().wait)()
    async with Engine(grace_period=0, **SEOUL) as engine:
        await until(await engine.start(dag), "wait", "running")
        yield


@pytest.mark.parametrize(
    "work",
    [
        lambda: Variable.get("city", "the default"),
        lambda: Variable.set(uuid4().hex, "new"),
        lambda: Connection.get("db").host,
    ],
    ids=["Variable.get", "Variable.set", "Connection.get"],
)
async def test_between_two_busy_engines_nothing_is_guessed(any_store, busy_neighbour, work):
    done = await run_task(in_a_pool(work), store=any_store, **BUSAN)
    assert isinstance(done.error, AsyncflowError), done.xcoms
    assert "does not exist" not in done.reason


async def test_a_thread_that_has_the_tasks_context_knows_its_engine(any_store, busy_neighbour):
    @task
    async def call():
        return await asyncio.to_thread(read)

    done = await run_task(call, store=any_store, **BUSAN)
    assert done.xcoms == {"return_value": ["Busan", "busan"]}

"""Each try starts from its run's starter's context variables, whatever came before it."""

import asyncio
from contextvars import ContextVar

import pytest

from asyncflow import DAG, Engine, task
from tests.support import run_task, until

tenant = ContextVar("tenant", default=None)


async def on_behalf_of(name, work):
    """It gives nothing back, so that no `Run` is kept alive by accident."""

    async def act():
        tenant.set(name)
        await work

    await asyncio.create_task(act())


@task
async def who():
    return tenant.get()


with DAG("asks") as asks:
    who()


async def rerun_by_others(engine):
    held = []

    async def look():
        held.append(await engine.get_run(asks, "r"))

    await on_behalf_of("onlooker", look())
    await on_behalf_of("clearer", held[0].clear("who"))
    run = await held[0].wait()
    assert run.get_task_instance("who").try_number == 2
    return run.result("who")


@pytest.mark.parametrize("later_runs", [0, 40, 400])
async def test_a_cleared_run_never_has_an_onlookers_variables(any_store, later_runs):
    async with Engine(dags=[asks], store=any_store) as engine:
        await on_behalf_of("starter", engine.run(asks, run_id="r"))
        await asyncio.gather(*(engine.run(asks) for _ in range(later_runs)))
        assert await rerun_by_others(engine) == "starter"


async def test_a_run_that_is_cleared_in_a_later_engine_has_nobodys_variables(store):
    async with Engine(store=store) as engine:
        await on_behalf_of("starter", engine.run(asks, run_id="r"))
    async with Engine(dags=[asks], store=store) as engine:
        assert await rerun_by_others(engine) is None


async def test_a_run_keeps_the_variables_as_they_were_at_its_start(engine):
    async def start_and_change():
        await engine.run(asks, run_id="r")
        tenant.set("changed")

    await on_behalf_of("starter", start_and_change())
    assert await rerun_by_others(engine) == "starter"


@pytest.mark.parametrize("timeout", [None, 60])
async def test_no_try_sees_what_an_earlier_one_set(any_store, timeout):
    seen = {}

    def note(ti):
        seen[ti.task_id, ti.try_number] = tenant.get()
        tenant.set(f"{ti.task_id} {ti.try_number}")
        assert ti.try_number > 1

    async def on_loop(ti):
        note(ti)

    with DAG("sets", default_args={"retries": 1, "execution_timeout": timeout}) as dag:
        task(on_loop)() >> task(note, task_id="in_thread")() >> task(on_loop, task_id="last")()
    async with Engine(store=any_store, delays=False) as engine:
        await on_behalf_of("starter", engine.run(dag))
    assert seen == {(name, number): "starter" for name in dag.task_ids for number in (1, 2)}


async def cancels_itself():
    asyncio.current_task().cancel()
    await asyncio.Future()


async def cancels_itself_and_fails():
    asyncio.current_task().cancel()
    raise ValueError("before the cancellation has arrived")


async def turns_its_cancellation_into_an_error():
    try:
        await cancels_itself()
    except asyncio.CancelledError:
        raise ValueError("instead") from None


async def raises_a_cancellation():
    raise asyncio.CancelledError


async def awaits_what_was_cancelled():
    (future := asyncio.Future()).cancel()
    await future


@pytest.mark.parametrize(
    "mishap",
    [
        cancels_itself,
        cancels_itself_and_fails,
        turns_its_cancellation_into_an_error,
        raises_a_cancellation,
        awaits_what_was_cancelled,
    ],
)
async def test_a_cancellation_that_is_not_the_engines_is_retried(any_store, mishap):
    @task(retries=2, retry_delay=0.001)
    async def flaky(ti):
        if ti.try_number < 3:
            await mishap()
        await asyncio.sleep(0)
        return asyncio.current_task().cancelling()

    done = await run_task(flaky, store=any_store)
    assert (done.state, done.try_number, done.xcoms) == ("success", 3, {"return_value": 0})


async def test_the_engines_cancellation_ends_the_retries(any_store):
    @task(retries=2)
    async def disguises():
        try:
            began.set()
            await asyncio.Future()
        except asyncio.CancelledError:
            raise ValueError("an ordinary failure") from None

    began = asyncio.Event()
    with DAG("cancelled") as dag:
        disguises()
    async with Engine(store=any_store, delays=False) as engine:
        await until(run := await engine.start(dag), "disguises", "running")
        await began.wait()
        done = (await run.cancel()).get_task_instance("disguises")
        assert (done.state, done.try_number) == ("failed", 1)

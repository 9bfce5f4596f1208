"""Work that grows with the data is done in slices or in a thread, so the host's loop turns."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from asyncflow import DAG, EmptyOperator, Engine, Resource, result, task, wait_for_signal
from tests.support import busiest_turn, client_of, until

WIDTH = 10_000
MOST_EVENTS = 3000
MOST_CALLS = 60_000  # An instance takes 8 to 30, so this too is a few thousand of them.
ROWS = 15_000

# These take seconds, and which database it is makes no difference to the loop's work.
one_database = pytest.mark.parametrize("any_store", ["memory", "sqlite"], indirect=True)


def too_busy(turns):
    return {
        name: most
        for name, most in turns.items()
        if most.events > MOST_EVENTS or most.calls > MOST_CALLS
    }


class Fan:
    """One instance runs for ever, and the others wait for its slot."""

    def __init__(self):
        self.has_begun = asyncio.Event()

        @task(pool="narrow", on_interrupt="rerun")
        async def work(item):
            self.has_begun.set()
            await asyncio.Future()

        with DAG("fan", pools={"narrow": 1}) as self.dag:
            work.expand(item=[*range(WIDTH)])

    async def fill(self, engine, request):
        """Gives what the request gives, once it has brought every instance into the queue."""
        is_full = asyncio.Event()

        def hear(event):
            if event.map_index == WIDTH - 1 and event.state in ("queued", "running"):
                is_full.set()

        self.has_begun.clear()
        unsubscribe = engine.subscribe(hear)
        answer = await request
        await is_full.wait()
        await self.has_begun.wait()
        unsubscribe()
        return answer


@one_database
async def test_a_wide_fan_is_cancelled_retried_and_cleared_in_slices(any_store):
    fan, turns = Fan(), {}
    async with Engine(dags=[fan.dag], store=any_store, grace_period=0) as engine:
        run = await fan.fill(engine, engine.start(fan.dag))
        async with busiest_turn(engine) as turns["cancel"]:
            await run.cancel()
        assert run.states == {"work": "failed"}
        async with busiest_turn(engine) as turns["retry"]:
            assert len(await fan.fill(engine, run.retry())) == WIDTH
        async with busiest_turn(engine) as turns["clear"]:
            assert len(await fan.fill(engine, run.clear("work"))) == WIDTH
        async with busiest_turn(engine) as turns["mark"]:
            await run.mark("work", "success")
            assert (await run.wait()).state == "success"
    assert too_busy(turns) == {}


async def test_a_wide_fan_is_closed_read_and_resumed_in_slices(any_store):
    fan, turns = Fan(), {}
    async with AsyncExitStack() as exits:
        engine = await exits.enter_async_context(Engine(store=any_store, grace_period=0))
        await fan.fill(engine, engine.start(fan.dag, run_id="r"))
        async with busiest_turn(engine) as turns["close"]:
            await exits.aclose()
    if any_store:
        async with Engine(store=any_store) as engine, busiest_turn(engine) as turns["read"]:
            assert (await engine.get_run("fan", "r")).size == WIDTH
        fan.has_begun.clear()
        engine = Engine(dags=[fan.dag], store=any_store, grace_period=0)
        async with busiest_turn(engine) as turns["resume"], engine:
            await fan.has_begun.wait()
    assert too_busy(turns) == {}


@pytest.fixture(scope="module")
def branching():
    @task.branch
    async def choose(params, gate=Resource()):
        await gate.wait()
        assert params["is_well"]

    with DAG("branching", params={"is_well": True}) as dag:
        choose() >> [EmptyOperator(task_id=f"t{number}") for number in range(WIDTH)]
    return dag


@pytest.mark.parametrize("state", ["skipped", "upstream_failed"])
@one_database
async def test_what_lies_below_a_branch_is_ended_in_slices(any_store, branching, state):
    gate, turns = asyncio.Event(), {}
    async with Engine(store=any_store, resources={"gate": gate}) as engine:
        run = await engine.start(branching, conf={"is_well": state == "skipped"})
        async with busiest_turn(engine) as turns[state]:
            gate.set()
            await run.wait()
        assert [*run.states.values()].count(state) == WIDTH
    assert too_busy(turns) == {}


with DAG("table", params={"size": 1}) as table:

    @result
    @task
    def rows(params):
        return [{"id": number, "name": f"n{number}"} for number in range(params["size"])]

    @task
    def count(rows):
        return len(rows)

    count(rows())


@one_database
async def test_a_large_value_is_passed_on_and_shown_off_the_loop(any_store):
    """The answer may be cut short or refused."""
    turns = {}
    async with Engine(dags=[table], store=any_store) as engine:
        await engine.run(table, run_id="small")
        async with busiest_turn() as turns["run"]:
            run = await engine.run(table, run_id="large", conf={"size": ROWS})
        assert run.result("count") == ROWS
        api = client_of(engine)
        for path in (
            "/api/dags/table/runs/{}",
            "/api/dags/table/runs/{}/tasks/rows",
            "/dags/table/panel?run={}&task=rows",
        ):
            await api.get(path.format("small"))  # The first request imports and compiles.
            async with busiest_turn() as turns[path]:
                assert (await api.get(path.format("large"))).status_code < 500
    assert too_busy(turns) == {}


async def test_a_large_constant_is_described_for_the_store_off_the_loop(store_file):
    async with Engine(store=store_file) as engine:
        for size in 1, ROWS:  # The first run imports.
            with DAG("d") as dag:
                rows = [{"id": number} for number in range(size)]
                wait_for_signal("go") >> task(lambda id: id, task_id="each").expand_kwargs(rows)
            async with busiest_turn() as most:
                await engine.enqueue(dag, start_at=3600)
    assert too_busy({"enqueue": most}) == {}


@dataclass
class Table:
    rows: list[dict]


@one_database
@pytest.mark.parametrize("model", [None, Table])
async def test_a_large_input_signal_or_message_is_taken_in_off_the_loop(any_store, model):
    @task
    async def receive(ti):
        print("waiting")
        await ti.receive("rows", model)

    with DAG("d", input=model) as dag:
        receive()
        wait_for_signal("go", type=model)
    turns = {}
    async with Engine(dags=[dag], store=any_store) as engine:
        for size in 1, ROWS:  # The first run imports and compiles.
            value = {"rows": [{"id": number, "name": f"n{number}"} for number in range(size)]}
            async with busiest_turn() as turns["start"]:
                given = {"run_id": f"r{size}", "input" if model else "conf": value}
                run = await engine.start(dag, **given)
                await engine.start(dag, **given)
                await until(run, "go", "up_for_reschedule")
            async with busiest_turn() as turns["send"]:
                await engine.send(dag, run.run_id, "rows", value)
                await run.wait("receive")
            async with busiest_turn() as turns["signal"]:
                await engine.signal(dag, run.run_id, "go", value)
                assert (await run.wait()).state == "success"
            async with busiest_turn() as turns["again"]:
                await engine.test_task(dag, "go", like=run)
                await run.clear("go")
                await run.wait()
    assert too_busy(turns) == {}

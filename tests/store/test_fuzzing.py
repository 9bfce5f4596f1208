"""Whatever the API accepts can be stored, read, listed and shown again. The rest it refuses."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncflow import (
    DAG,
    AsyncflowError,
    Engine,
    Limit,
    Setting,
    Store,
    StoreError,
    Variable,
    task,
    wait_for_signal,
)
from tests.store.values import (
    DATETIMES,
    NUMBERS,
    TEXTS,
    VALUES,
    WRAPPERS,
    Box,
    exactly,
    fuzzing,
    nested,
)
from tests.support import client_of, command, run_task


def test_every_value_comes_back_exactly(store_file):
    @fuzzing(400)
    @given(VALUES)
    def check(value):
        data, twin = codec.encode(value)
        assert exactly(codec.decode(data)) == exactly(twin) == exactly(value)

    codec = Store(store_file).codec
    check()


def test_damaged_bytes_give_a_value_or_say_that_they_cannot(store_file):
    @fuzzing(300)
    @given(VALUES, st.integers(0, 999), st.binary(max_size=2))
    def check(value, place, damage):
        data, _ = codec.encode(value)
        place %= len(data)
        codec.decode(data[:place] + damage + data[place + 1 :])

    codec = Store(store_file).codec
    check()


@task(multiple_outputs=False)
async def echo(input, ti):
    value, text = input.content
    print(text)
    ti.emit([value, text])
    return value


@task(
    map_index_template="{{ task.op_kwargs.text }}",
    limit=Limit(concurrency=9, key=lambda text: text),
)
def uses_text(text, ti, task_state_store, outlet_events):
    for use in (
        lambda: ti.xcom_push(text, 1),
        lambda: Variable.set(text, text),
        lambda: Variable.get(text, None),
        lambda: task_state_store.set(text, text),
    ):
        with suppress(AsyncflowError, UnicodeError):  # The environment refuses some names.
            use()
    raise ValueError(text)


with DAG("d", input=Box) as dag:
    echo()
    uses_text.expand(text=task(lambda input: [input.content[1]], task_id="text")())
    wait_for_signal("go")


async def assert_shown(api, run_id):
    run = f"/api/dags/d/runs/{run_id}"
    paths = [
        *("/", "/settings", "/api/dags/d/runs", "/api/settings/variables", "/dags/d/grid"),
        *(run + rest for rest in ("", "/tasks", "/events", "/tasks/echo", "/tasks/echo/log")),
        *(f"/dags/d{tab}run={run_id}" for tab in ("?", "/tasks?", "/timeline?")),
        *(f"/dags/d/panel?run={run_id}&task={name}" for name in ("echo", "go", "uses_text")),
    ]
    for path in paths:
        assert (answer := await api.get(path)).is_success, (path, answer.text)


def test_every_input_is_kept_and_shown_or_is_refused(store, caplog):
    async def play(value, text, number, when):
        for attempt in (
            lambda: writer.update_asset(text or "a", {text: value}, partition_key=text),
            lambda: writer.store.aput("variable", {text: Setting(text, text)}),
            lambda: writer.store.aput("pool", {text: Setting(text)}),
            lambda: writer.store.alist_runs(text, state=text, run_id=text),
            lambda: writer.get_run(text, text),
            lambda: writer.signal(dag, text, text),
            lambda: writer.run(DAG("empty"), logical_date=when, timeout=number),
        ):
            try:
                await attempt()
            except AsyncflowError as refusal:
                assert not isinstance(refusal, StoreError)
        run = await writer.start(dag, input=Box((value, text)), conf={text: value})
        await writer.signal(dag, run.run_id, "go", value)
        await run.wait()
        stored = await reader.get_run(dag, run.run_id)
        for each in stored.result("echo"), stored.result("go"), stored.conf[text]:
            assert exactly(each) == exactly(value)
        assert stored.get_task_instance("uses_text", 0).reason.startswith("ValueError")
        await assert_shown(api, quote(run.run_id))
        assert (await api.get("/api/dags/empty/runs")).status_code in (200, 404)
        assert writer.store_error is None and not caplog.records

    @fuzzing(25)
    @given(VALUES, TEXTS, NUMBERS, DATETIMES)
    def check(value, text, number, when):
        runner.run(play(value, text, number, when))

    exits = AsyncExitStack()
    with asyncio.Runner() as runner:
        writer, reader = (runner.run(exits.enter_async_context(Engine(store=store))) for _ in "ab")
        api = client_of(reader)
        try:
            check()
        finally:
            runner.run(exits.aclose())
    for words in ("runs", "list"), ("runs", "show", "d"), ("variables", "list"), ("pools", "list"):
        assert command(*words, "--store", store).returncode == 0
        assert json.loads(command(*words, "--json", "--store", store).stdout) is not None


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
async def test_the_deepest_value_is_shown_and_a_deeper_one_is_refused(store_file, wrap):
    async with Engine(store=store_file) as engine:
        run = await engine.start(dag, run_id="r", input=Box((nested(wrap, 98), "")))
        for depth in 101, 5000:
            with pytest.raises(AsyncflowError, match="deep"):
                await engine.signal(dag, "r", "go", nested(wrap, depth))
            with pytest.raises(AsyncflowError, match="deep"):
                await engine.start(DAG("empty"), conf={"a": nested(wrap, depth)})
        await engine.signal(dag, "r", "go", nested(wrap, 100))
        await run.wait()
    async with Engine(store=store_file) as engine:
        stored = await engine.get_run(dag, "r")
        assert exactly(stored.result("go")) == exactly(nested(wrap, 100))
        assert stored.states["echo"] == "success"
        await assert_shown(client_of(engine), "r")


def contains_itself():
    (value := []).append(value)
    return value


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (contains_itself, "contains itself"),
        (lambda: ["x" * 10**6] * 10**6, "too large"),
        (lambda: nested(lambda value: [value, value], 60), "too large"),
        (lambda: nested(lambda value: (value, value), 60), "too large"),
    ],
)
async def test_a_value_that_would_never_end_is_refused(store_file, make, reason):
    assert reason in (await run_task(task(make, task_id="make"), store=store_file)).reason

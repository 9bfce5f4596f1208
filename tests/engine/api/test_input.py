"""Typed input, resources for one run, and the same id asked for twice."""

import asyncio
import json
from dataclasses import dataclass, field
from datetime import date
from uuid import UUID, uuid4

import pydantic
import pytest

from asyncflow import (
    DAG,
    BashOperator,
    DefinitionError,
    Engine,
    InputError,
    Resource,
    RunConflict,
    RunNotFound,
    dag,
    task,
    wait_for_signal,
)
from tests.support import command, stored_bytes, until, write


@dataclass
class Line:
    cents: int

    def __post_init__(self):
        self.cents *= 100


@dataclass
class Cart:
    name: str
    day: date = date(2024, 3, 4)
    lines: list[Line] = field(default_factory=list)
    password: str = ""


class Basket(pydantic.BaseModel):
    name: str
    sizes: list[int] = []


def echoing(model):
    with DAG("echo", input=model) as built:
        task(lambda input: input, task_id="whole")()
    return built


@pytest.mark.parametrize(
    ("model", "given", "seen"),
    [
        (Cart, Cart("a", lines=[Line(2)]), Cart("a", lines=[Line(2)])),
        (
            Cart,
            {"name": "a", "day": "2025-01-02", "lines": [{"cents": 2}]},
            Cart("a", date(2025, 1, 2), [Line(2)]),
        ),
        (Basket, {"name": "a", "sizes": ["1"]}, Basket(name="a", sizes=[1])),
    ],
)
async def test_tasks_get_the_input_as_its_model(model, given, seen, any_store):
    async with Engine(store=any_store) as engine:
        run = await engine.run(echoing(model), input=given)
    assert run.result("whole") == run.input == seen


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (Cart, Cart(5), "`name`: Expected `str`, got `int`"),
        (Cart, Cart("a", lines=[Line("x")]), "`cents`: Expected `int`"),
        (Cart, {"name": "a", "line": []}, "no field `line`. Did you mean `lines`"),
        (Cart, None, "missing 1 required .* 'name'"),
        (Cart, Basket(name="a"), "not Basket"),
        (Basket, {"name": "a", "sizes": ["hush"]}, r"`sizes.0`: Input should be a valid integer"),
        (None, {"name": "a"}, "takes no input"),
    ],
)
async def test_an_input_that_does_not_fit_starts_nothing(model, given, message, store):
    async with Engine(store=store) as engine:
        with pytest.raises(InputError, match=message) as caught:
            await engine.start(echoing(model) if model else DAG("plain"), input=given)
        assert "hush" not in str(caught.value)
        assert engine.store.list_runs() == []


async def test_fields_are_passed_and_mapped_over_as_values_of_each_task_s_own():
    @task
    async def spoil(input):
        input.sizes.clear()

    @dag(input=Basket)
    def flow(input):
        spoil() >> task(lambda name, size: f"{name}{size}", task_id="each").partial(
            name=input.name
        ).expand(size=input.sizes)

    async with Engine() as engine:
        run = await engine.run(flow(), input={"name": "{{ ds }}", "sizes": [1, 2]})
    assert run.result("each") == ["{{ ds }}1", "{{ ds }}2"]
    with pytest.raises(DefinitionError, match="Basket has no field `size`. Did you mean `sizes`"):
        flow().input.size
    with pytest.raises(DefinitionError, match="cannot be formatted"):
        f"{flow().input.name}"


@pytest.mark.parametrize("quote", ["", "'", '"'])
@pytest.mark.parametrize("model", [Cart, Basket])
async def test_an_input_never_becomes_shell_code(model, quote, tmp_path):
    attack = f"'$(touch {tmp_path}/marker)'"
    with DAG("shell", input=model) as built:
        BashOperator(task_id="template", bash_command=f"echo {quote}{{{{ input.name }}}}{quote}")
        BashOperator(task_id="whole", bash_command=built.input.name)
        BashOperator(task_id="env", bash_command='echo "$NAME"', env={"NAME": built.input.name})
    async with Engine() as engine:
        run = await engine.run(built, input={"name": attack})
        plain = await engine.run(built, input={"name": "two words"})
    assert run.states == {"template": "failed", "whole": "failed", "env": "success"}
    assert (run.result("env"), plain.result("template")) == (attack, "two words")
    assert not (tmp_path / "marker").exists()


async def test_the_same_id_joins_only_if_it_asks_for_the_same(any_store):
    echo = echoing(Cart)
    async with Engine(store=any_store) as engine:
        asked = {"input": Cart("a"), "conf": {"x": float("nan")}, "logical_date": "2024-03-04"}
        first = await engine.run(echo, run_id="one", **asked)
        assert await engine.run(echo, run_id="one", **asked) == first
        assert await engine.run(echo, run_id="one", input={"name": "a"}) == first
        assert await engine.run(echo, run_id="one") == await engine.get_run(echo, "one") == first
        for name, other in [("input", Cart("b")), ("conf", {}), ("logical_date", "2024-03-05")]:
            with pytest.raises(RunConflict, match=f"different {name.replace('_', ' ')}"):
                await engine.start(echo, run_id="one", **{name: other})
        racing = (engine.start(echo, run_id="two", input=Cart(name)) for name in "ab")
        results = await asyncio.gather(*racing, return_exceptions=True)
        assert isinstance(results[1], RunConflict)
        for _ in range(2):
            with pytest.raises(RunNotFound):
                await engine.get_run(echo, "three")


with DAG("call", input=Cart) as call:

    @task
    def use(input, token=Resource()):
        print(token, input.password)
        raise ValueError(f"{token} was refused")

    wait_for_signal("go") >> use()


async def test_a_run_s_own_resource_is_neither_stored_nor_logged(store):
    async with Engine(store=store, resources={"token": "the-engine's"}) as engine:
        cart = Cart("a", password="pw-456")
        run = await engine.start(call, run_id="r", input=cart, resources={"token": "tk-123"})
        await engine.signal(call, "r", "go")
        await run.wait()
    log = run.get_task_instance("use").log
    assert log.startswith("*** ***") and "ValueError: *** was refused" in log
    kept = stored_bytes(store)
    assert b"tk-123" not in kept and b"pw-456" not in kept


async def test_a_resumed_run_that_lacks_its_resource_is_held_until_it_has_it(store):
    async with Engine(store=store) as engine:
        run = await engine.start(call, run_id="r", input=Cart("a"), resources={"token": "tk-123"})
        await until(run, "go", "up_for_reschedule")
    async with Engine(dags=[call], store=store, resources={"token": "the-engine's"}) as engine:
        run = await engine.get_run(call, "r")
        await engine.signal(call, "r", "go")
        await run.resume()
        assert run.state == "held"
        assert "`use` needs the resource `token`" in run.reason
        await engine.run(call, run_id="r", resources={"token": "tk-789"})
        assert run.get_task_instance("use").reason == "ValueError: *** was refused"


async def test_a_resource_named_like_a_context_key_is_refused():
    with pytest.raises(DefinitionError, match="`params` is named like a context key"):
        Engine(resources={"params": 1})
    async with Engine() as engine:
        with pytest.raises(DefinitionError, match="`input` is named like a context key"):
            await engine.start(DAG("plain"), resources={"input": 1})
        with pytest.raises(DefinitionError, match="needs the resource `token`"):
            await engine.start(call, input=Cart("a"))


def test_the_command_takes_an_input(tmp_path):
    file = write(
        tmp_path / "typed.py",
        """
        from dataclasses import dataclass
        from asyncflow import DAG, task

        @dataclass
        class Pair:
            left: int
            right: int

        with DAG("typed", input=Pair):
            task(lambda input: input.left + input.right, task_id="sum")()
    """,
    )
    words = "run", file, "--run-id", "r", "--json", "--input"
    for _ in range(2):
        done = command(*words, '{"left": 1, "right": 2}')
        assert json.loads(done.stdout)["tasks"][0]["xcom"] == {"return_value": 3}
    other = command(*words, '{"left": 1, "right": 3}')
    assert (other.returncode, "different input" in other.stderr) == (2, True)
    assert command("runs", "show", "typed").returncode == 0


class Ticket(pydantic.BaseModel, extra="allow"):
    key: pydantic.SecretStr
    id: UUID = pydantic.Field(default_factory=uuid4)


async def test_a_model_with_a_secret_a_fresh_id_and_extra_fields(store):
    with DAG("ticket", input=Ticket) as built:
        task(lambda input: print(input.key.get_secret_value()), task_id="use")()
    async with Engine(store=store) as engine:
        run = await engine.run(built, run_id="r", input={"key": "k-123", "x": 1})
        assert await engine.run(built, run_id="r", input={"key": "k-123", "x": 1}) == run
        with pytest.raises(RunConflict):
            await engine.run(built, run_id="r", input={"key": "k-123", "x": 2})
    assert run.get_task_instance("use").log == "***"
    assert b"k-123" not in stored_bytes(store)

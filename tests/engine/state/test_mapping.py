"""Mapped tasks and groups."""

import asyncio
import itertools

import pytest

from asyncflow import (
    DAG,
    AirflowSkipException,
    BashOperator,
    DefinitionError,
    EmptyOperator,
    Engine,
    NoResult,
    PythonOperator,
    Resource,
    dag,
    get_current_context,
    result,
    task,
    task_group,
    wait_for_signal,
)
from tests.support import run_once, run_task, until, virtually


@task
async def echo(value):
    return value


@task
async def after(seconds, value=None):
    await asyncio.sleep(seconds)
    return value


def states(run, task_id):
    return [instance.state for instance in run.get_task_instances(task_id)]


async def test_a_mapped_task_has_one_summary_and_a_list_of_results(engine):
    @task
    async def halve(number):
        if number < 0:
            raise AirflowSkipException
        return 1 / number

    with DAG("summary") as built:
        halve.override(task_id="good").expand(number=[2, -1, 4])
        echo(halve.override(task_id="bad").expand(number=[1, 0]))
    run = await engine.run(built)
    assert run.states == {"good": "success", "bad": "failed", "echo": "upstream_failed"}
    assert run.result("good") == [0.5, None, 0.25]
    assert run.get_task_instance("bad", 1).name == "bad[1]"
    for task_id in ("bad", "echo"):
        with pytest.raises(NoResult, match=r"index 1: ZeroDivisionError|`bad` failed") as raised:
            run.result(task_id)
        assert isinstance(raised.value.__cause__, ZeroDivisionError)


async def test_the_runs_own_result(engine):
    @dag
    def returned():
        return echo(3)

    with DAG("marked") as marked:
        result(echo)(1)
        result(echo).expand(value=[2])
    assert (await engine.run(returned())).result() == 3
    assert (await engine.run(marked)).result() == {"echo": 1, "echo__1": [2]}
    with pytest.raises(NoResult, match="@result"):
        (await engine.run(DAG("none"))).result()


async def test_past_the_limit_it_fails_at_once(engine):
    @task
    async def triple(a, b, c):
        raise AssertionError

    with DAG("huge") as built:
        many = echo(range(10**6))
        triple.expand(a=many, b=many, c=many) >> EmptyOperator(task_id="below")
        echo.override(task_id="literal").expand(value=range(10**6 + 1))
    run = await engine.run(built)
    assert run.states == {
        "echo": "success",
        "triple": "failed",
        "below": "upstream_failed",
        "literal": "failed",
    }
    assert run.get_task_instance("triple").reason == (
        "Mapping over 1,000,000 x 1,000,000 x 1,000,000 items "
        "passes the limit of 1,000,000 instances."
    )


async def test_mapped_over_mapped_and_no_instance_sees_anothers_changes(engine):
    @task
    async def spoil(row, shared):
        row.append("x")
        shared.append("x")
        return len(row) + len(shared)

    row = []
    with DAG("wide") as built:
        echo(spoil.partial(shared=echo([])).expand(row=echo.expand(value=[row] * 3000)))
    assert (await engine.run(built)).result("echo__2") == [2] * 3000


async def test_an_early_rule_below_a_mapped_task_does_not_wait_for_the_rest():
    pass_on = asyncio.Event()

    @task
    async def waits(quick):
        if not quick:
            await pass_on.wait()

    @task(trigger_rule="one_success")
    async def first():
        pass_on.set()

    with DAG("early") as built:
        waits.expand(quick=[False, True]) >> first()
    assert (await run_once(built)).state == "success"


def test_a_mapped_task_with_an_early_rule_waits_for_its_list():
    with DAG("awaits") as built:
        echo.override(trigger_rule="always").expand(value=after(5, [1, 2]))
    assert virtually(run_once(built)).result("echo") == [1, 2]


def test_each_index_of_a_group_is_judged_on_its_own_upstreams():
    @task.branch
    async def route(size):
        await asyncio.sleep(size)
        return {1: "post.letter", 2: "post.parcel"}.get(size)

    @task_group
    def post(size):
        paths = [EmptyOperator(task_id="letter"), EmptyOperator(task_id="parcel")]
        return (
            route(size) >> paths >> echo.override(trigger_rule="none_failed_min_one_success")(size)
        )

    with DAG("lanes") as built:
        echo.override(trigger_rule="none_failed")(post.expand(size=after(1, [2, 3, 1])))
    run = virtually(run_once(built))
    assert states(run, "post.letter") == ["skipped", "skipped", "success"]
    assert states(run, "post.parcel") == ["success", "skipped", "skipped"]
    assert states(run, "post.echo") == ["success", "skipped", "success"]
    assert (
        run.get_task_instance("post.letter", 0).reason == "branch `post.route` chose `post.parcel`"
    )
    assert run.result("echo") == [2, 1]


def test_a_group_hears_of_a_task_outside_it_for_every_index():
    @task_group
    def lane(seconds):
        slow >> echo(after(seconds, seconds))

    with DAG("outside") as built:
        slow = after(5)
        lane.expand(seconds=[1, 9])
    run = virtually(run_once(built))
    assert run.result("lane.echo") == [1, 9]


@pytest.mark.parametrize("delays", list(itertools.permutations([0, 1, 2])))
def test_chained_tasks_over_an_empty_list_are_skipped_in_every_order(delays):
    @task_group
    def lane(value):
        return echo(echo(value))

    with DAG("empty") as built:
        nothing = after(delays[0], [])
        first = echo.override(task_id="first").expand(value=nothing)
        second = echo.override(task_id="second", trigger_rule="none_failed").expand(value=first)
        after(delays[1]) >> first
        after(delays[2]) >> second
        lane.expand(value=second)
    run = virtually(run_once(built))
    assert run.state == "success"
    assert {run.states[name] for name in ("first", "second", "lane.echo", "lane.echo__1")} == {
        "skipped"
    }


async def test_map_index_template_names_an_instance(engine):
    @task(map_index_template="{{ city }}")
    def visit(name):
        get_current_context()["city"] = name.title()

    with DAG("named") as built:
        visit.expand(name=["busan"])
        BashOperator.partial(task_id="shell", map_index_template="{{ task.bash_command }}").expand(
            bash_command=["exit 1"]
        )
    assert [each.name for each in (await engine.run(built)).get_task_instances()] == [
        "visit[Busan]",
        "shell[exit 1]",
    ]


async def test_a_classic_operator_with_an_async_function_and_a_resource():
    async def scale(number, factor=Resource()):
        return number * factor

    with DAG("classic") as built:
        PythonOperator.partial(task_id="scale", python_callable=scale).expand(op_args=[[1], [2]])
    assert (await run_once(built, resources={"factor": 5})).result("scale") == [5, 10]


async def test_an_operator_that_cannot_be_built_fails_its_instance_only(engine):
    seen = []
    with DAG("unbuildable") as built:
        BashOperator.partial(
            task_id="shell", on_failure_callback=lambda c: seen.append(c["task"].task_id)
        ).expand_kwargs([{"bash_command": "true"}, {"bash_comand": "true"}, 7])
    run = await engine.run(built)
    assert states(run, "shell") == ["success", "failed", "failed"]
    assert "Did you mean `bash_command`" in run.get_task_instance("shell", 1).reason
    assert seen == ["shell"] * 2


async def test_reshaped_outputs_are_also_plain_arguments():
    def build():
        numbers = echo([1, 2])
        echo(numbers.map(str).zip(numbers).concat(numbers))

    assert (await run_task(build)).xcoms["return_value"] == [("1", 1), ("2", 2), 1, 2]


@task_group
def inner(value):
    echo.expand(value=[1])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: echo.expand(value="text"), "must be a list, a dict or a task's output"),
        (lambda: echo.expand(vale=[1]), "Did you mean `value`"),
        (lambda: echo.expand(), "needs an argument"),
        (lambda: echo.partial(value=1).expand(value=[1]), "both partial"),
        (lambda: echo([1]).map(echo), "plain function"),
        (lambda: inner.expand(value=[1]), "in a mapped group"),
        (lambda: BashOperator.partial(task_id="t").expand(retries=[1]), "same for all"),
        (lambda: BashOperator.partial(task_id="t").expand(env=[{}]), "needs `bash_command`"),
        (lambda: BashOperator.partial(task_id="t", cdw="/"), "Did you mean `cwd`"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(DefinitionError, match=message), DAG("mistakes"):
        mistake()


async def test_a_wait_for_an_item_of_a_list_that_is_gone_does_not_hold_the_run(any_store):
    @task_group
    def each(item):
        wait_for_signal("go")

    with DAG("d") as dag:
        each.expand(item=task(lambda: [1, 2], task_id="items")())
    async with Engine(store=any_store) as engine:
        await until(run := await engine.start(dag), "each.go", "up_for_reschedule")
        await run.mark("items", "failed")
        assert (await run.wait()).states == {"items": "failed", "each.go": "upstream_failed"}
        await run.retry()
        await run.wait("items")
        for index in (0, 1):
            await engine.signal(dag, run.run_id, "go", index, map_index=index)
        assert await run.wait("each.go") == [0, 1]

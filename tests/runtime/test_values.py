"""Tasks never see each other's changes to plain data."""

import threading
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

import airflow
import msgspec
import pydantic
import pytest

from asyncflow import DAG, BaseOperator, PythonOperator, task
from tests.support import run_once, run_task


@dataclass(frozen=True)
class Basket:
    items: list


class Model(pydantic.BaseModel):
    items: list


class Struct(msgspec.Struct, frozen=True):
    items: list


Pair = namedtuple("Pair", "items other")


@pytest.mark.parametrize(
    ("make", "inner"),
    [
        (lambda: [[1]], lambda value: value[0]),
        (lambda: ([1],), lambda value: value[0]),
        (lambda: {3: [1]}, lambda value: value[3]),
        (lambda: defaultdict(list, a=[1]), lambda value: value["a"]),
        (lambda: deque([[1]]), lambda value: value[0]),
        (lambda: bytearray(b"a"), lambda value: value),
        (lambda: Pair([1], 2), lambda value: value.items),
        (lambda: Basket([1]), lambda value: value.items),
        (lambda: Model(items=[1]), lambda value: value.items),
        (lambda: Struct([1]), lambda value: value.items),
    ],
)
async def test_a_value_keeps_its_type_and_no_one_sees_anothers_changes(make, inner):
    produced = make()

    @task
    def vandal(value):
        inner(value).append(2)
        inner(produced).append(3)

    with DAG("values") as dag:
        value = task(lambda: produced, task_id="produce")()
        vandal(value) >> task(lambda value: value, task_id="reader")(value)
    run = await run_once(dag)
    inner(run.result("reader")).append(4)
    assert run.result("reader") == make()
    assert type(run.result("reader")) is type(produced)


async def test_other_objects_pass_by_reference_in_our_dialect_and_fail_in_airflows():
    lock = threading.Lock()
    value = {"lock": lock, 1: {date(2024, 1, 1)}, "price": Decimal(3), "raw": b"x"}
    produce = task(lambda: value, task_id="produce")
    assert (await run_task(produce)).xcoms["return_value"] == value
    refused = await run_task(produce, dag_class=airflow.sdk.DAG)
    assert refused.state == "failed"
    assert "`lock`" in refused.reason


async def test_data_may_contain_itself():
    ring = [1]
    ring.append(ring)
    instance = await run_task(lambda: task(lambda value: value, task_id="echo")(ring))
    copy = instance.xcoms["return_value"]
    assert copy is not ring
    assert copy[1][0] == 1


async def test_changing_self_params_or_conf_affects_no_other_run_or_task(engine):
    class Greedy(BaseOperator):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.seen = Counter()

        async def execute(self, context):
            self.seen["runs"] += 1
            self.mark = getattr(self, "mark", "") + "x"
            context["params"]["list"].append(1)
            context["dag_run"].conf["given"].append(1)
            return [
                self.seen["runs"],
                self.mark,
                context["params"]["list"],
                context["dag_run"].conf,
            ]

    class OwnMethod(PythonOperator):
        def __init__(self, **kwargs):
            super().__init__(python_callable=self.count, **kwargs)
            self.calls = 0

        def count(self):
            self.calls += 1
            return self.calls

    @task
    async def through_context(items, task=None):
        items.append(1)
        task.mark = getattr(task, "mark", "") + "x"
        return [items, task.mark]

    with DAG("selves", params={"list": []}) as dag:
        Greedy(task_id="first") >> Greedy(task_id="second") >> OwnMethod(task_id="method")
        through_context([])
    conf = {"given": []}
    for _ in range(2):
        run = await engine.run(dag, conf=conf)
        assert run.result("first") == run.result("second") == [1, "x", [1], {"given": [1]}]
        assert run.result("method") == 1
        assert run.result("through_context") == [[1], "x"]


async def test_in_our_dialect_arguments_and_returned_commands_are_never_templates():
    text = "{{ var.value.secret_key }}\n"

    @task.bash
    def shell(words):
        return f"echo '{words.strip()}' run.sh"

    with DAG("texts") as dag:
        shell(task(lambda value, params: value, task_id="echo")(text))
        task(lambda params: params, task_id="named_like_context")(5)
    run = await run_once(dag, variables={"secret_key": "hunter2"})
    assert run.result("echo") == text
    assert run.result("shell") == "{{ var.value.secret_key }} run.sh"
    assert run.result("named_like_context") == 5


async def test_pulling_from_other_runs(engine):
    @task
    def count(ti, prev_data_interval_start_success):
        before = ti.xcom_pull("count", include_prior_dates=True, default=[0])
        return [
            before[0] + 1,
            prev_data_interval_start_success and prev_data_interval_start_success.day,
        ]

    with DAG("counting") as counting:
        count()
    with DAG("reading") as reading:
        task(lambda ti: ti.xcom_pull("count", dag_id="counting"), task_id="read")()
    for day in (1, 2, 3):
        await engine.run(counting, run_id=f"day{day}", logical_date=f"2024-01-0{day}")
    assert (await engine.run(reading, run_id="day3")).result("read") == [3, 2]

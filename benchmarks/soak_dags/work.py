"""The runs that the soak test starts through the API. It edits this file too."""

import asyncio
import os
import time
from dataclasses import dataclass
from datetime import timedelta

from soak_helper import Order, Receipt

from asyncflow import (
    DAG,
    Asset,
    BaseOperator,
    BashOperator,
    Limit,
    TimeDeltaTrigger,
    TriggerDagRunOperator,
    task,
    wait_for_signal,
)

EDITION = 0


@dataclass
class Part:
    key: str
    number: int


@task
def split(input: Order) -> list[Part]:
    print(f"Splitting {input.key}")
    return [Part(input.key, number) for number in range(input.size)]


@task(pool="narrow", limit=Limit(rate=20, concurrency=2, key=lambda part: part.key))
async def weigh(part: Part, ti) -> int:
    ti.emit({"part": part.number})
    await asyncio.sleep(0.02)
    return part.number


@task(executor="process")
def add(weights: list[int]) -> Receipt:
    return Receipt(sum(weights))


with DAG("order", input=Order, pools={"narrow": 4}):
    receipt = add(weigh.expand(part=split()))
    receipt >> BashOperator(task_id="ship", bash_command="echo {{ run_id }}", outlets=[Asset("x")])


@task.sensor(poke_interval=0.1, timeout=60)
def third_look(task_reschedule_count) -> bool:
    return task_reschedule_count >= 2


class Nap(BaseOperator):
    def execute(self, context):
        self.defer(trigger=TimeDeltaTrigger(timedelta(seconds=0.2)), method_name="wake")

    def wake(self, context, event):
        return EDITION


with DAG("waits"):
    child = TriggerDagRunOperator(task_id="child", trigger_dag_id="child", wait_for_completion=True)
    [third_look(), Nap(task_id="nap"), wait_for_signal("go")] >> child


@task(retries=1, retry_delay=0.1)
def flaky(ti) -> None:
    if ti.try_number % 2:
        raise ValueError(f"bad luck in {ti.run_id}")


@task
async def hang() -> None:
    await asyncio.sleep(600)


@task
def dawdle() -> None:
    time.sleep(0.3)


with DAG("child"):
    flaky()

with DAG("fails"):
    flaky.override(retries=0)()
    hang.override(execution_timeout=0.1)()
    dawdle.override(execution_timeout=0.1)()
    BashOperator(task_id="slow", bash_command="sleep 600", execution_timeout=0.1)

with DAG("hangs"):
    hang()
    BashOperator(task_id="command", bash_command="echo begun; sleep 600 & wait")


@task(executor="process", retries=1, retry_delay=0.1, execution_timeout=1)
def crash(ti) -> None:
    if ti.try_number == 1:
        os._exit(1)
    time.sleep(600)


with DAG("crashes"):
    crash()

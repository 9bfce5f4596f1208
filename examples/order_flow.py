"""What happens to an order, in two versions, and a worker that runs the orders of `shop.py`.

    export BACKEND_URL=http://127.0.0.1:9000 DATABASE_URL=postgresql://shop@127.0.0.1/shop
    python -m examples.order_flow 1      # the first release
    python -m examples.order_flow 1 2    # the second, in which waiting orders keep the first

The backend takes a POST to /reserve, /screen, /ship, /notify and /undo.
"""

import asyncio
import os
import signal
import sys
from datetime import timedelta
from decimal import Decimal
from typing import Any

import httpx
from pydantic import BaseModel, PositiveInt

from asyncflow import (
    DAG,
    AirflowFailException,
    Engine,
    Resource,
    TaskInstance,
    task,
    wait_for_signal,
)


class Order(BaseModel):
    item: str
    quantity: PositiveInt


class Backend(httpx.AsyncClient):
    async def call(self, path: str, ti: TaskInstance, **fields: object) -> Any:
        # A restart repeats a call that it cut off, and the key tells the backend so.
        headers = {"Idempotency-Key": ti.idempotency_key}
        response = await self.post(path, json={"order": ti.run_id, **fields}, headers=headers)
        if response.is_client_error:
            raise AirflowFailException(f"{path} was refused: {response.text}")
        return response.raise_for_status().json()


@task
async def reserve(
    input: Order = Resource(), ti: TaskInstance = Resource(), backend: Backend = Resource()
) -> bool:
    return bool(await backend.call("/reserve", ti, **input.model_dump()))


@task
async def screen(ti: TaskInstance = Resource(), backend: Backend = Resource()) -> bool:
    return bool(await backend.call("/screen", ti))


# It waits for both calls even if one fails, so that `undo` cannot overtake a reservation.
@task.branch(trigger_rule="all_done")
async def decide(reserved: bool | None, trusted: bool | None) -> str:
    return "paid" if reserved and trusted else "decline"


@task
async def decline() -> None:
    raise AirflowFailException("The order was declined.")


@task
async def ship(
    amount: Decimal, ti: TaskInstance = Resource(), backend: Backend = Resource()
) -> None:
    ti.emit({"tracking": await backend.call("/ship", ti, amount=str(amount))})


@task(trigger_rule="one_failed")
async def undo(ti: TaskInstance = Resource(), backend: Backend = Resource()) -> None:
    """Releases the stock, and refunds a payment even if that came before the order failed."""
    await backend.call("/undo", ti, refund=str(ti.get_signal("paid", 0)))


@task
async def notify(ti: TaskInstance = Resource(), backend: Backend = Resource()) -> None:
    await backend.call("/notify", ti)


def order_dag(version: str) -> DAG[Order]:
    """Since version 2 the customer hears that the parcel is on its way."""
    safe_to_repeat = {"retries": 3, "on_interrupt": "rerun"}
    with DAG("order", version=version, input=Order, default_args=safe_to_repeat) as dag:
        paid = wait_for_signal("paid", timeout=timedelta(days=3))
        declined, shipped = decline(), ship(paid)
        decide(reserve(), screen()) >> [paid, declined]
        [shipped, declined] >> undo()
        if version != "1":
            shipped >> notify()
    return dag


async def work(versions: list[str]) -> None:
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    dags, store = [*map(order_dag, versions)], os.environ["DATABASE_URL"]
    async with (
        Backend(base_url=os.environ["BACKEND_URL"]) as backend,
        Engine(dags=dags, store=store, resources={"backend": backend}),
    ):
        await stop.wait()


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1:]))

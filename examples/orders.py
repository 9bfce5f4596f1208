"""An order that waits up to three days for its payment's webhook."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from decimal import Decimal

from pydantic import BaseModel, PositiveInt

from asyncflow import DAG, Engine, Resource, Run, SignalTooLate, task, wait_for_signal

Warehouse = Callable[[str], Awaitable[None]]


class Order(BaseModel):
    item: str
    quantity: PositiveInt


@task
async def reserve(input: Order, warehouse: Warehouse = Resource()) -> None:
    await warehouse(f"reserve {input.quantity} {input.item}")


@task
async def ship(input: Order, amount: Decimal, warehouse: Warehouse = Resource()) -> None:
    await warehouse(f"ship {input.quantity} {input.item} for {amount}")


@task(trigger_rule="one_failed")
async def release(input: Order, warehouse: Warehouse = Resource()) -> None:
    await warehouse(f"release {input.quantity} {input.item}")


with DAG("order", input=Order) as order:
    paid = reserve() >> wait_for_signal("paid", timeout=timedelta(days=3))
    ship(amount=paid)
    paid >> release()


async def place(engine: Engine, order_id: str, wanted: Order) -> Run:
    return await engine.start(order, run_id=order_id, input=wanted)


async def on_payment(engine: Engine, order_id: str, amount: Decimal) -> str:
    """The payment service may call this early, late, twice, and in any process."""
    try:
        await engine.signal(order, order_id, "paid", amount)
    except SignalTooLate:
        return "refund"
    return "thanks"

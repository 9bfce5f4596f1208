"""A FastAPI service that runs a DAG for each order, and loses none when it is restarted.

    export BACKEND_URL=http://127.0.0.1:9000 ASYNCFLOW_TOKEN=a-long-random-secret
    uvicorn examples.orders:app --workers 3 --timeout-graceful-shutdown 1

It needs the `web` extra and httpx. The backend takes a POST to /reserve, /screen, /ship and /undo.
Put your own authentication in front of /orders.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any

import httpx
from fastapi import FastAPI, Header, Path, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, PositiveInt

import asyncflow.web
from asyncflow import (
    DAG,
    AirflowFailException,
    Engine,
    QueueFull,
    Resource,
    RunConflict,
    RunNotFound,
    SignalTooLate,
    TaskInstance,
    task,
    wait_for_signal,
)


class Order(BaseModel):
    item: str
    quantity: PositiveInt


class Payment(BaseModel):
    amount: Decimal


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


with DAG("order", input=Order, default_args={"retries": 3, "on_interrupt": "rerun"}) as order:
    paid = wait_for_signal("paid", timeout=timedelta(days=3))
    declined = decline()
    decide(reserve(), screen()) >> [paid, declined]
    [ship(paid), declined] >> undo()

backend = Backend(base_url=os.environ["BACKEND_URL"])
engine = Engine(dags=[order], store="orders.db", resources={"backend": backend}, grace_period=1)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with backend, engine:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/flows", asyncflow.web.create_app(engine, token=os.environ["ASYNCFLOW_TOKEN"]))

OrderId = Annotated[str, Path(pattern=r"^[A-Za-z0-9-]{1,64}$")]
STATUSES: dict[type[Exception], int] = {
    RunNotFound: 404,
    RunConflict: 409,
    SignalTooLate: 410,
    QueueFull: 503,
}


async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, STATUSES[type(error)])


for refusal in STATUSES:
    app.add_exception_handler(refusal, refuse)


@app.put("/orders/{order_id}", status_code=202)
async def place(order_id: OrderId, wanted: Order) -> None:
    """The order is on disk before the answer. A client that got no answer sends it again."""
    await engine.start(order, run_id=order_id, input=wanted)


@app.post("/orders/{order_id}/payment", status_code=204)
async def on_payment(order_id: OrderId, payment: Payment) -> None:
    """The payment service may call early, twice, and on any worker. It refunds after a 410."""
    await engine.signal(order, order_id, "paid", payment.amount)


@app.get("/orders/{order_id}/progress")
async def progress(
    order_id: OrderId, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> StreamingResponse:
    run = await engine.get_run(order, order_id)

    async def stream() -> AsyncIterator[str]:
        async for event in run.events(after=last_event_id):
            data = event.data or {"step": event.task_id, "state": event.state}
            yield f"id: {event.number}\ndata: {json.dumps(data)}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")

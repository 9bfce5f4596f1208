"""A FastAPI service that runs a DAG for each order, and loses none when it is restarted.

    export BACKEND_URL=http://127.0.0.1:9000 ASYNCFLOW_TOKEN=a-long-random-secret
    uvicorn examples.orders:app --workers 3 --timeout-graceful-shutdown 1

It needs the `web` extra and httpx. `order_flow.py` has the DAG, and says what the backend takes.
Put your own authentication in front of /orders.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated

from fastapi import FastAPI, Header, Path, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

import asyncflow.web
from asyncflow import (
    Engine,
    QueueFull,
    RunConflict,
    RunNotFound,
    SignalTooLate,
)
from examples.order_flow import Backend, Order, order_dag


class Payment(BaseModel):
    amount: Decimal


order = order_dag("1")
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

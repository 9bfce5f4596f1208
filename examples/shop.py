"""The order service's web process by itself. It imports no DAG, and runs no task.

    export DATABASE_URL=postgresql://shop@127.0.0.1/shop
    uvicorn examples.shop:app

`python -m examples.order_flow` runs the orders, on any number of machines. This needs the `web` and
`postgres` extras. Put your own authentication in front of it.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated, Any

from fastapi import FastAPI, Path, Request
from fastapi.responses import JSONResponse
from psycopg import AsyncConnection
from psycopg.types.json import Jsonb
from pydantic import BaseModel, Field, PositiveInt

from asyncflow import AsyncClient, RunNotFound, SignalTooLate

DATABASE = os.environ["DATABASE_URL"]
NAME = r"^[A-Za-z0-9-]{1,64}$"
client = AsyncClient(DATABASE)


class Purchase(BaseModel):
    customer: str = Field(pattern=NAME)
    item: str
    quantity: PositiveInt


class Payment(BaseModel):
    amount: Decimal


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with await AsyncConnection.connect(DATABASE) as db:
        await db.execute("CREATE TABLE IF NOT EXISTS purchases (id TEXT PRIMARY KEY, data JSONB)")
    async with client:
        yield


app = FastAPI(lifespan=lifespan)
Name = Annotated[str, Path(pattern=NAME)]


@app.exception_handler(RunNotFound)
@app.exception_handler(SignalTooLate)
async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, RunNotFound) else 410)


@app.put("/orders/{order_id}", status_code=202)
async def place(order_id: Name, purchase: Purchase) -> None:
    """One transaction has the shop's own row and the run, so neither is without the other."""
    order, labels = purchase.model_dump(exclude={"customer"}), {"customer": purchase.customer}
    async with await AsyncConnection.connect(DATABASE) as db:
        await db.execute(
            "SELECT asyncflow.enqueue('order', run_id => %s, input => %s, labels => %s)",
            [order_id, Jsonb(order), Jsonb(labels)],
        )
        await db.execute(
            "INSERT INTO purchases VALUES (%s, %s) ON CONFLICT DO NOTHING",
            [order_id, Jsonb(purchase.model_dump())],
        )


@app.post("/orders/{order_id}/payment", status_code=204)
async def on_payment(order_id: Name, payment: Payment) -> None:
    await client.signal("order", order_id, "paid", payment.amount)


@app.get("/customers/{customer}/orders")
async def orders_of(customer: Name) -> dict[str, Any]:
    runs = await client.list_runs("order", labels={"customer": customer})
    return {run.run_id: run.state for run in runs}

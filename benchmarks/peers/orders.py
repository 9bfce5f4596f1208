"""The real task: it is given an order, logs a line, and returns the order."""

import asyncio
import logging
from time import perf_counter_ns

from pydantic import BaseModel

from benchmarks.peers.workloads import HEAD, CheckFailed, stamp

TIMEOUT = 30

log = logging.getLogger("app")
log.setLevel(logging.INFO)
log.propagate = False
log.addHandler(logging.NullHandler())


class Line(BaseModel):
    sku: str
    quantity: int
    price: float


class Order(BaseModel):
    id: int
    customer: str
    lines: list[Line]


def new_order() -> Order:
    lines = [Line(sku=f"s{i}", quantity=i, price=i / 2) for i in range(10)]
    return Order(id=1, customer="c", lines=lines)


ORDER = new_order()
_given_the_original: list[bool] = []


def real_body(run_id: str, name: str, order: Order | None = None) -> Order | None:
    start = perf_counter_ns()
    log.info("did %s", name)
    return _end(run_id, name, start, order)


async def async_real_body(run_id: str, name: str, order: Order | None = None) -> Order | None:
    start = perf_counter_ns()
    log.info("did %s", name)
    await asyncio.sleep(0)  # Or an engine need never arm the timeout.
    return _end(run_id, name, start, order)


def _end(run_id: str, name: str, start: int, order: Order | None) -> Order | None:
    _given_the_original.append(order is ORDER)
    stamp(run_id, name, start)
    return ORDER if name == HEAD else order


def checked_passing(result: object) -> dict:
    """Whether tasks shared one object. Raises unless the last returned the first one's order."""
    shared = any(_given_the_original)
    _given_the_original.clear()
    if result != new_order():  # Not `ORDER`, which equals itself however it was changed.
        raise CheckFailed("the last task did not return the first one's order")
    return {"order": "shared" if shared else "copied"}

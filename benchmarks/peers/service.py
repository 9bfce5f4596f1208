"""A service's load: runs of four chained tasks on an order, with a steady number in flight."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from time import perf_counter, process_time

from benchmarks.peers.orders import Order
from benchmarks.peers.workloads import CheckFailed

Serve = Callable[[], Awaitable[object]]
"""Runs `STEPS` on an order, and gives the last one's result."""

CONFIRMATION = "c:142.5"
_calls: Counter[str] = Counter()


async def check(order: Order) -> Order:
    _calls["check"] += 1
    return order


async def price(order: Order) -> dict:
    _calls["price"] += 1
    total = sum(line.quantity * line.price for line in order.lines)
    return {"customer": order.customer, "total": total}


async def charge(quote: dict) -> dict:
    _calls["charge"] += 1
    return {**quote, "paid": True}


async def confirm(receipt: dict) -> str:
    _calls["confirm"] += 1
    return f"{receipt['customer']}:{receipt['total']}"


STEPS = check, price, charge, confirm


async def under_load(serve: Serve, in_flight: int, seconds: float) -> dict:
    """Each client starts runs for that long, and at least one. The clocks stop when all end."""

    async def client() -> list:
        results = [await serve()]
        while perf_counter() < start + seconds:
            results.append(await serve())
        return results

    _calls.clear()
    start, cpu_start = perf_counter(), process_time()
    by_client = await asyncio.gather(*(client() for _ in range(in_flight)))
    wall, cpu = perf_counter() - start, process_time() - cpu_start
    results = [result for its_results in by_client for result in its_results]
    runs = len(results)
    if any(result != CONFIRMATION for result in results):
        raise CheckFailed("a run gave the wrong result")
    if _calls != {step.__name__: runs for step in STEPS}:
        raise CheckFailed(f"{runs} runs made the calls {dict(_calls)}")
    return {"wall_s": wall, "runs": runs, "runs_per_s": runs / wall, "runs_per_cpu_s": runs / cpu}

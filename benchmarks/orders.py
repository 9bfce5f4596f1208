"""A stored service with a Pydantic input, beside one by hand: python -m benchmarks.orders

A run is a chain of four async tasks. By hand, the input and each result are pickled into a row of
SQLite, which is on disk before the next task begins. All that wait share one commit.
"""

import asyncio
import pickle
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from itertools import count
from pathlib import Path
from statistics import median
from time import process_time
from typing import Any

from asyncflow import DAG, Engine, task
from benchmarks.values import ORDER, Order

RUNS, IN_FLIGHT, REPETITIONS = 4000, 200, 3
Serve = Callable[[], Awaitable[str]]


async def check(order: Order) -> Order:
    return order


async def price(order: Order) -> dict[str, Any] | None:
    total = sum(line.quantity * line.price for line in order.lines)
    return {"customer": order.customer, "total": total}


async def charge(quote: dict[str, Any]) -> dict[str, Any] | None:
    return {**quote, "paid": True}


async def confirm(receipt: dict[str, Any]) -> str:
    return f"{receipt['customer']}:{receipt['total']}"


STEPS: list[Callable[[Any], Any]] = [check, price, charge, confirm]


@asynccontextmanager
async def on_engine(path: Path) -> AsyncIterator[Serve]:
    with DAG("orders", input=Order) as dag:
        value = dag.input
        for step in STEPS:
            value = task(step)(value)

    async def serve() -> str:
        return str((await engine.run(dag, input=ORDER)).result("confirm"))

    async with Engine(store=path, dags=[dag]) as engine:
        yield serve


@asynccontextmanager
async def by_hand(path: Path) -> AsyncIterator[Serve]:
    loop, ids, waiting = asyncio.get_running_loop(), count(), dict[asyncio.Future[None], Any]()

    def commit() -> None:
        with db:
            db.executemany("INSERT INTO steps VALUES (?, ?, ?)", waiting.values())
        for saved in waiting:
            saved.set_result(None)
        waiting.clear()

    async def save(run: int, step: int, value: Any) -> bytes:
        if not waiting:
            loop.call_soon(commit)
        saved, data = loop.create_future(), pickle.dumps(value)
        waiting[saved] = run, step, data
        await saved
        return data

    async def serve() -> str:
        data = await save(run := next(ids), 0, ORDER)
        for number, step in enumerate(STEPS, 1):
            data = await save(run, number, await asyncio.create_task(step(pickle.loads(data))))
        return str(pickle.loads(data))

    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
            "CREATE TABLE steps (run, step, data, PRIMARY KEY (run, step)) WITHOUT ROWID"
        )
        yield serve


async def measure(service: Any) -> tuple[float, float]:
    """Runs a processor-second, and bytes a run with the write-ahead log's."""

    async def client() -> None:
        for _ in range(RUNS // IN_FLIGHT):
            if await serve() != "c:142.5":
                raise RuntimeError("a run has a wrong result")

    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        async with service(Path(folder, "state.db")) as serve:
            start = process_time()
            await asyncio.gather(*(client() for _ in range(IN_FLIGHT)))
            rate = RUNS / (process_time() - start)
            return rate, sum(file.stat().st_size for file in Path(folder).glob("*.db*")) / RUNS


async def main() -> None:
    rounds = [(*await measure(on_engine), *await measure(by_hand)) for _ in range(REPETITIONS)]
    rate, size, their_rate, their_size = map(median, zip(*rounds, strict=True))
    print("| Orders on SQLite | asyncflow | By hand | Ratio |\n| --- | --- | --- | --- |")
    for title, our, their in (
        ("Runs a processor-second", rate, their_rate),
        ("Bytes a run", size, their_size),
    ):
        print(f"| {title} | {our:,.0f} | {their:,.0f} | {our / their:.2f} |")


if __name__ == "__main__":
    asyncio.run(main())

"""Many scheduled DAGs, idle and then due one after another: python -m benchmarks.schedules"""

import asyncio
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import quantiles
from time import process_time, time

from asyncflow import DAG, Engine, Scheduler, task

DAGS = 10_000
DUE_A_SECOND = 100
IDLE, BUSY = 5, 5
HEAD_START = 8
"""Seconds for making the DAGs and their first plans."""


async def measure(store: Path | None) -> str:
    lags: list[float] = []

    @task
    async def note(dag_run) -> None:
        lags.append((time() - dag_run.run_after.timestamp()) * 1000)

    now = datetime.now(UTC)
    first, due, dags = now + timedelta(seconds=HEAD_START + IDLE), DUE_A_SECOND * BUSY, []
    for number in range(DAGS):
        hourly = timedelta(hours=1), first + timedelta(seconds=number / DUE_A_SECOND)
        daily = f"{number % 60} {(now.hour + 2 + number % 20) % 24} * * *", now
        schedule, start = hourly if number < due else daily
        with DAG(f"d{number}", schedule=schedule, start_date=start) as dag:
            note()
        dags.append(dag)
    async with Engine(dags=dags, store=store) as engine, Scheduler(engine) as scheduler:
        await scheduler.join()
        began, cpu = time(), process_time()
        await asyncio.sleep(first.timestamp() - 0.5 - began)
        idle, cpu = time() - began, process_time() - cpu
        await asyncio.sleep(BUSY + 1)
    if len(lags) != due or idle < 3:
        raise RuntimeError(f"{len(lags)} runs for {due} due, after {idle:.1f} s of idling")
    cuts = quantiles(lags, n=100)
    where = "With a store" if store else "In memory"
    return (
        f"| {where} | {cpu / idle:.2%} of a core | p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms |"
    )


if __name__ == "__main__":
    print(f"| {DAGS:,} DAGs | Idle | From due to the first task |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        for path in (None, Path(folder, "state.db")):
            print(asyncio.run(measure(path)), flush=True)

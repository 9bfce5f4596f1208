"""A million runs that wait for a signal, and two tenants: python -m benchmarks.waiting [URL]

The million are copies, made in SQL, of one run that an engine has really parked. With a URL it uses
that empty PostgreSQL database.
"""

import asyncio
import json
import resource
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter, time

from asyncflow import DAG, AsyncClient, Engine, Store, task, wait_for_signal
from asyncflow.store.database import Connection
from asyncflow.store.rows import TRY_COLUMNS, RunRow

RUNS, FEW, SIGNALS, BACKLOG, POOL = 1_000_000, 1000, 500, 10_000, 10


@task
async def ship(sent: float) -> float:
    return time() - sent


with DAG("order") as order:
    ship(wait_for_signal("paid"))


async def park_one(store: str) -> None:
    async with Engine(store=store, dags=[order]) as engine:
        await engine.start(order, run_id="model")
        while not (await engine.store.alist_runs())[0].is_parked:
            await asyncio.sleep(0.1)


def copy_it(db: Connection, first: int, last: int) -> None:
    """A customer has ten runs."""
    names = [name for name in RunRow._fields[3:-1] if name != "labels"]
    columns, customer = ", ".join(names), "'c-' || (n / 10)"
    model = "(SELECT id FROM runs WHERE dag_id = 'order' AND run_id = 'model')"
    numbers = (
        f"WITH RECURSIVE ns(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM ns WHERE n < {last})"
    )
    of_try = TRY_COLUMNS.removeprefix("run, ")
    for insert in (
        f"runs (id, dag_id, run_id, labels, {columns}) SELECT {model} + n, dag_id, 'r' || n, "
        f"""'{{"customer": "' || {customer} || '"}}', {columns} FROM ns, runs WHERE id = {model}""",
        f"labels SELECT 'customer', {customer}, {model} + n FROM ns",
        f"tries ({TRY_COLUMNS}) SELECT run + n, {of_try} FROM ns, tries WHERE run = {model}",
        f"events SELECT run + n, number, data FROM ns, events WHERE run = {model}",
    ):
        db.execute(f"{numbers} INSERT INTO {insert}")


def tidy(url: str) -> None:
    """Or the server would do this for the copies while the signals are timed."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")


def milliseconds_a_page(store: Store) -> float:
    """The slowest of several ways to list."""

    def timed(**options: object) -> float:
        start = perf_counter()
        if len(store.list_runs(limit=5, **options)) != 5:
            raise RuntimeError("runs are missing")
        return (perf_counter() - start) * 1000

    labels, deep = {"customer": "c-17"}, store.list_runs("order", run_id="r100")[0]
    ways = {"labels": labels}, {"labels": labels, "state": "running"}, {"state": "running"}
    ways += {"dag_id": "order", "state": "running", "before": deep}, {"before": deep}
    return max(median(timed(**way) for _ in range(21)) for way in ways)


async def serve(store: str) -> None:
    """In a process of its own, until its input is closed."""
    start = perf_counter()
    async with Engine(store=store, dags=[order]):
        print(perf_counter() - start, flush=True)
        await asyncio.to_thread(sys.stdin.read)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


async def signal_some(store: str) -> str:
    words, pipe = ("-m", __spec__.name, "--serve", store), asyncio.subprocess.PIPE
    engine = await asyncio.create_subprocess_exec(sys.executable, *words, stdin=pipe, stdout=pipe)
    try:
        opening = json.loads(await engine.stdout.readline())
        run_ids = [f"r{n}" for n in range(1, RUNS, RUNS // SIGNALS)]
        async with AsyncClient(store) as client:
            for run_id in run_ids:
                await client.signal("order", run_id, "paid", time())
                await asyncio.sleep(0.023)
            runs = [await client.get_run("order", run_id) for run_id in run_ids]
            delays = [await run.wait("ship", timeout=30) * 1000 for run in runs]
    finally:
        engine.stdin.close()
    peak = json.loads(await engine.stdout.read())
    await engine.wait()
    return (
        f"| {RUNS:,} runs wait for a signal | An engine opens in {opening:.2f} s, and takes "
        f"{peak:.0f} MB |\n| From another process's signal to the next task | p50 "
        f"{median(delays):.0f} ms, p99 {quantiles(delays, n=100)[98]:.0f} ms |"
    )


async def tenants(store: str) -> str:
    begun, was_served = [], asyncio.Event()

    @task(pool="ten")
    async def work(dag_run) -> None:
        begun.append(time())
        if dag_run.tenant == "small":
            was_served.set()
        await asyncio.sleep(0.1)

    with DAG("work", pools={"ten": POOL}) as dag:
        work()
    async with AsyncClient(store) as client:
        for _ in range(BACKLOG // 500):
            await asyncio.gather(*(client.enqueue("work", tenant="big") for _ in range(500)))
        async with Engine(store=store, dags=[dag], grace_period=0):
            await asyncio.sleep(2)
            await client.enqueue("work", tenant="small")
            asked = time()
            await was_served.wait()
            ahead = sum(moment > asked for moment in begun) - 1
    title = f"One run behind another tenant's {BACKLOG:,}, on a pool of {POOL}"
    return f"| {title} | {ahead} others start before it |"


async def main(store: str) -> None:
    print("| Work | Result |\n| --- | --- |")
    await park_one(store)
    with Store(store) as opened:
        times = []
        for first, last in (1, FEW), (FEW + 1, RUNS):
            opened.database.write(partial(copy_it, first=first, last=last))
            if opened.database.is_shared:
                tidy(store)
            times.append(milliseconds_a_page(opened))
    print(await signal_some(store))
    few, many = times
    print(f"| A page of `list_runs` | {few:.2f} ms at {FEW:,} runs, {many:.2f} ms at {RUNS:,} |")
    print(await tenants(store))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        asyncio.run(serve(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
            asyncio.run(main(sys.argv[1] if sys.argv[1:] else str(Path(folder, "state.db"))))

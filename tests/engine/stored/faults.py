"""Three engines on PostgreSQL and Dask, through four faults.

python -m tests.engine.stored.faults RUNS

An engine is killed, one is frozen past its lease and woken, the database crashes, and a Dask worker
is killed. Tasks sign a ledger, which is checked against the store.
"""

import asyncio
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from cryptography.fernet import Fernet

from asyncflow import Engine, Scheduler, Store, StoreError, load_dags
from benchmarks.cluster import scratch_cluster
from benchmarks.postgres import scratch_server
from tests.support import ROOT, wait_until, write

LEASE = 4
DAGS = """
    import asyncio, os, time
    from datetime import UTC, datetime, timedelta
    from asyncflow import DAG, BashOperator, get_current_context, task

    LEDGER = os.path.join(os.path.dirname(__file__), "ledger")

    def sign():
        ti = get_current_context()["ti"]
        with open(LEDGER, "a") as file:
            file.write(f"{ti.dag_id} {ti.run_id} {ti.task_id} {ti.map_index} {ti.try_number}\\n")

    @task
    async def split():
        sign()
        await asyncio.sleep(0.02)
        return [1, 2]

    @task(executor="dask")
    def double(number):
        sign()
        time.sleep(0.05)
        return number * 2

    @task(executor="process", pool="two")
    def total(numbers):
        sign()
        return sum(numbers)

    with DAG("work", default_args={"on_interrupt": "rerun"}, pools={"two": 2}):
        total(double.expand(number=split()))

    with DAG(
        "clock",
        schedule=timedelta(seconds=1),
        start_date=datetime.fromtimestamp(%d, UTC),
        catchup=True,
        is_paused_upon_creation=False,
    ):
        task(sign, on_interrupt="rerun")()
"""


async def serve(folder, url, dask):
    """One engine. It keeps some runs going until it is told that there are enough."""
    dags, numbers = load_dags(folder / "flows.py"), itertools.count()

    async def keep_busy():
        while not (folder / "enough").exists():
            try:
                run = await engine.start(dags["work"], run_id=f"{os.getpid()}-{next(numbers)}")
            except StoreError:  # The database has been away for longer than the lease.
                await asyncio.sleep(0.1)
                continue
            with open(folder / "accepted", "a") as file:
                file.write(f"{run.run_id}\n")
            await run.wait()
        await asyncio.Event().wait()

    async with Engine(dags=dags, store=url, lease=LEASE, dask=dask) as engine, Scheduler(engine):
        await asyncio.gather(*(keep_busy() for _ in range(4)))


def trial(folder, wanted):
    write(folder / "flows.py", DAGS % time.time())
    (folder / "accepted").touch()
    env = os.environ | {"ASYNCFLOW_SECRET_KEY": Fernet.generate_key().decode()}

    def accepted():
        return (folder / "accepted").read_text().split()

    def go_on(share):
        goal = max(wanted * share, len(accepted()) + 12)
        wait_until(lambda: len(accepted()) >= goal)

    with ExitStack() as exits:
        server = exits.enter_context(scratch_server(folder))
        cluster = exits.enter_context(scratch_cluster(folder))
        store = exits.enter_context(Store(server.url))
        workers = [cluster.add_worker(threads=3) for _ in range(2)]

        def start_engine():
            words = [sys.executable, "-m", __spec__.name, folder, server.url, cluster.address]
            process = exits.enter_context(subprocess.Popen(words, env=env, cwd=ROOT))
            exits.callback(process.kill)
            return process

        def has_joined(engine):
            return bool(store.query("SELECT 1 FROM owners WHERE id LIKE ?", f"{engine.pid}-%"))

        def is_working(engine, since):
            return any(name.startswith(f"{engine.pid}-") for name in accepted()[since:])

        engines = [start_engine() for _ in range(3)]
        wait_until(lambda: all(is_working(engine, 0) for engine in engines))
        go_on(0.2)
        engines[0].kill()
        engines[0].wait()
        engines[0] = start_engine()
        go_on(0.4)
        engines[1].send_signal(signal.SIGSTOP)
        wait_until(lambda: not has_joined(engines[1]))
        go_on(0.5)
        engines[1].send_signal(signal.SIGCONT)
        go_on(0.6)
        server.stop()
        server.start()
        go_on(0.8)
        workers[0].kill()
        cluster.add_worker(threads=3)
        since = len(accepted())
        go_on(1)
        wait_until(lambda: all(is_working(engine, since) for engine in engines))
        (folder / "enough").touch()
        unfinished = "SELECT 1 FROM runs WHERE dag_id = 'work' AND ended IS NULL"
        wait_until(lambda: not store.query(unfinished))
        assert [engine.poll() for engine in engines] == [None] * 3
        for engine in engines:
            engine.kill()
            engine.wait()
        return asyncio.run(check(server.url, accepted(), folder / "ledger"))


async def check(url, accepted, ledger):
    starts = Counter(tuple(line.split()) for line in ledger.read_text().splitlines())
    assert max(starts.values()) == 1, f"a try started twice: {starts.most_common(1)}"
    async with Engine(store=url, resume=False) as engine:
        listed = engine.store.list_runs(limit=10**9)
        runs = {(r.dag_id, r.run_id): await engine.get_run(r.dag_id, r.run_id) for r in listed}
    for run in (runs["work", run_id] for run_id in accepted):
        assert (run.state, run.result("total")) == ("success", 6), run.run_id
    for dag_id, run_id, task_id, index, number in starts:
        tries = runs[dag_id, run_id].get_task_instance(task_id, int(index)).tries
        assert int(number) <= len(tries), f"a try of {run_id} started with no record"
        assert "success" not in [each.state for each in tries[:-1]], f"{run_id} repeated a success"
    ticks = sorted(run.logical_time for run in listed if run.dag_id == "clock")
    assert {later - earlier for earlier, later in itertools.pairwise(ticks)} == {1}, ticks
    cut_off = Counter(
        each.reason
        for run in runs.values()
        for instance in run.get_task_instances()
        for each in instance.tries[:-1]
    )
    return {"runs": len(accepted), "tries": len(starts), "ticks": len(ticks), **cut_off}


if __name__ == "__main__":
    if len(sys.argv) > 2:
        asyncio.run(serve(Path(sys.argv[1]), *sys.argv[2:]))
    with tempfile.TemporaryDirectory() as name:
        began = time.monotonic()
        print(trial(Path(name), int(sys.argv[1])), f"in {time.monotonic() - began:.0f} s")

"""How fast large things open in Chromium, and what open pages cost: python -m benchmarks.pages

The browser has one core and the server the others, as they would be on different machines.
"""

import asyncio
import multiprocessing
import os
import socket
import tempfile
from contextlib import AsyncExitStack
from multiprocessing.connection import Connection
from statistics import median
from time import perf_counter
from typing import Any

import httpx

from asyncflow import DAG, EmptyOperator, Engine, task, wait_for_signal
from asyncflow.web import create_app
from benchmarks.hosting import TOKEN, chromium, hosted

PAGES = 20
REPETITIONS = {"in memory": 5, "with a store": 3}


@task
async def step(number: int) -> None:
    pass


@task
def talk() -> None:
    for _ in range(1000):
        print(f"{'x' * 99}\n" * 1000, end="")


def serve(address: Connection, store: str | None, cores: list[int]) -> None:
    os.sched_setaffinity(0, cores)
    with DAG("wide") as wide:
        middle = [EmptyOperator(task_id=f"t{number}") for number in range(998)]
        EmptyOperator(task_id="first") >> middle >> EmptyOperator(task_id="last")
    with DAG("mapped") as mapped:
        wait_for_signal("go") >> step.expand(number=list(range(100_000)))
    with DAG("talks") as talks:
        talk()

    async def main() -> None:
        engine = Engine(dags=[wide, mapped, talks], store=store, history=1)
        async with engine, hosted(create_app(engine, token=TOKEN)) as url:
            address.send(url)
            await asyncio.Future()

    asyncio.run(main())


async def run(api: httpx.AsyncClient, dag_id: str, run_id: str, watch: Any = None) -> float:
    path = f"/api/dags/{dag_id}/runs"
    (await api.post(path, json={"run_id": run_id})).raise_for_status()
    async with AsyncExitStack() as exits:
        if watch:
            await watch(exits, run_id)
        start = perf_counter()
        if dag_id == "mapped":
            await api.post(f"{path}/{run_id}/signals", json={"name": "go"})
        while (state := await state_of(api, dag_id)) in ("queued", "running"):
            await asyncio.sleep(0.05)
        if state != "success":
            raise RuntimeError(f"{dag_id} is {state}")
        return perf_counter() - start


async def state_of(api: httpx.AsyncClient, dag_id: str) -> str:
    return str((await api.get(f"/api/dags/{dag_id}/runs?limit=1")).json()["items"][0]["state"])


async def measure(url: str, where: str) -> None:
    headers = {"authorization": f"Bearer {TOKEN}"}
    client = httpx.AsyncClient(base_url=url, headers=headers, timeout=120, trust_env=False)
    async with client as api, chromium() as browser:

        async def open_page(path: str, ready: str) -> Any:
            page = await browser.new_page()
            await page.goto(f"{url}/sign-in?token={TOKEN}")
            start = perf_counter()
            await page.goto(url + path)
            await page.locator(ready).first.wait_for()
            return page, perf_counter() - start

        async def watch(exits: AsyncExitStack, run_id: str) -> None:
            for _ in range(PAGES - 1):
                page, _ = await open_page(
                    f"/dags/mapped?run={run_id}", "[aria-label='step: waiting']"
                )
                exits.push_async_callback(page.close)
            stalled = exits.enter_context(socket.socket())
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            stalled.connect(("127.0.0.1", int(url.rpartition(":")[2])))
            request = f"GET /live/run?dag_id=mapped&run_id={run_id} HTTP/1.1\r\nHost: here\r\n"
            stalled.sendall(f"{request}Authorization: Bearer {TOKEN}\r\n\r\n".encode())
            await asyncio.sleep(2)  # For the browser to settle.

        for work, dag_id, query, ready in [
            ("a DAG of 1,000 tasks", "wide", "", "[data-task=first][data-state=success]"),
            ("a run of 100,000 instances", "mapped", "", "[data-task=step] :text('100,000')"),
            ("a log of 100 MB", "talks", "task=talk", "#log .lines div"),
        ]:
            await run(api, dag_id, "first")
            page, seconds = await open_page(f"/dags/{dag_id}?{query}", ready)
            await page.close()
            print(f"| Opening {work}, {where} | {seconds:.2f} s |", flush=True)
        times = [
            [await run(api, "mapped", f"{n}{bool(each)}", each) for each in (None, watch)]
            for n in range(REPETITIONS[where])
        ]
    alone, watched = map(median, zip(*times, strict=True))
    print(
        f"| A fan of 100,000 under {PAGES} pages, {where} | {watched:.2f} s against {alone:.2f} s, "
        f"a ratio of {watched / alone:.2f} |"
    )


def main() -> None:
    own, *others = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [own])
    print("| Work | Result |\n| --- | --- |")
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        for where, store in (("in memory", None), ("with a store", f"{folder}/state.db")):
            ours, theirs = multiprocessing.Pipe()
            server = multiprocessing.get_context("spawn").Process(
                target=serve, args=(theirs, store, others)
            )
            server.start()
            try:
                asyncio.run(measure(ours.recv(), where))
            finally:
                server.kill()
                server.join()


if __name__ == "__main__":
    main()

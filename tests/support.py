"""What several test modules need: event loops, the command, and processes."""

import asyncio
import os
import selectors
import subprocess
import sys
import textwrap
import time
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil
import uvloop

from asyncflow import DAG, Engine
from tests import warm

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "asyncflow"]


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer when nothing is ready. It does not wait for threads."""

    def __init__(self):
        self.now = 0.0
        loop = self

        class Jumping(selectors.DefaultSelector):
            def select(self, timeout=None):
                if timeout is None:
                    return super().select()
                events = super().select(0)
                if not events:
                    loop.now += timeout
                return events

        super().__init__(Jumping())
        self._clock_resolution = 1e-6  # A nanosecond is lost in the rounding of a year.

    def time(self):
        return self.now


def eager_loop():
    loop = asyncio.new_event_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


LOOPS = {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}
if sys.version_info >= (3, 12):
    LOOPS["eager"] = eager_loop


def run_on(loop_factory, coroutine):
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        return runner.run(coroutine)


def virtually(coroutine):
    return run_on(VirtualLoop, coroutine)


def now():
    return asyncio.get_running_loop().time()


async def run_once(dag, conf=None, logical_date="2024-03-04T05:00:00", **engine_options):
    async with Engine(**engine_options) as engine:
        return await engine.run(dag, conf=conf, logical_date=logical_date)


async def run_task(build, *, dag_class=DAG, conf=None, dag_options=None, **engine_options):
    """The record of the last task that `build` makes, in a DAG of its own."""
    with dag_class("one", **dag_options or {}) as dag:
        build()
    run = await run_once(dag, conf, **engine_options)
    return run.get_task_instance(dag.task_ids[-1])


async def until(run, task_id, state):
    async for event in run.events():
        if (event.task_id, event.state) == (task_id, state):
            return event
    raise AssertionError(f"{task_id} never became {state}: {run.states}")


async def eventually(holds):
    """For what gives a test no event to wait for, such as a file system."""
    while not holds():
        await asyncio.sleep(0.01)


@asynccontextmanager
async def busiest_turn(engine=None):
    """Gives the most `calls` of Python functions, and `events` of that engine, in one turn of the
    loop. Unlike seconds, they do not depend on the machine. Other threads' calls do not count."""
    most, calls, events = SimpleNamespace(calls=0, events=0), 0, []

    def count(*_):
        nonlocal calls
        calls += 1

    def take():
        nonlocal calls
        most.calls, most.events = max(most.calls, calls), max(most.events, len(events))
        calls = 0
        events.clear()

    async def tick():
        while True:
            await asyncio.sleep(0)
            take()
            time.sleep(1e-5)  # A loop that spins takes the GIL back before a thread has woken.

    unsubscribe = engine.subscribe(events.append) if engine else lambda: None
    ticker, tracer = asyncio.create_task(tick()), sys.gettrace()
    await asyncio.sleep(0)
    sys.settrace(count)
    try:
        yield most
    finally:
        sys.settrace(tracer)
        take()
        unsubscribe()
        ticker.cancel()


def client_of(engine):
    """Of that engine's page and API, with no socket between."""
    import httpx  # Worker processes import this module, and would be slower to start.

    from asyncflow.web import create_app

    transport = httpx.ASGITransport(create_app(engine, token="t"))
    headers = {"authorization": "Bearer t"}
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
    return path


def command(*arguments, cwd=ROOT, **env):
    return warm.run([*COMMAND, *arguments], cwd=cwd, env=os.environ | env)


def python(script):
    """It starts cold, so the script decides what is imported."""
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=100
    )


def warm_python(script):
    return warm.run([sys.executable, "-c", textwrap.dedent(script)], timeout=100)


def wait_until(is_so, seconds=90, pause=0.02):
    """For what another process does, which sends no event."""
    deadline = time.monotonic() + seconds
    while not is_so():
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(pause)


def stored_bytes(store):
    """All that someone who could read the store would see."""
    if isinstance(store, Path):
        files = store.parent.glob(f"{store.name}*")
        return b"".join(file.read_bytes() for file in files if file.is_file())
    import psycopg  # As for httpx above.

    with psycopg.connect(store) as db:
        tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'asyncflow'")
        return repr([db.execute(f"TABLE asyncflow.{n}").fetchall() for (n,) in tables]).encode()


def is_alive(pid):
    """A zombie has ended, and so has one that the kernel is still taking apart."""
    try:
        if psutil.LINUX:
            flags = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[6]
            return not int(flags) & 0x4  # PF_EXITING, which a zombie keeps.
        return psutil.Process(int(pid)).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        return False

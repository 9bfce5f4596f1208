import asyncio
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from functools import partial

import psycopg
import pytest

from asyncflow import Engine, Store, compat
from asyncflow.engine.api.engine import internals_of
from asyncflow.engine.stored import parking
from asyncflow.runtime.secrets.registry import registry
from benchmarks.cluster import scratch_cluster
from benchmarks.postgres import scratch_server
from tests import blocking, warm
from tests.programs import left_out, need
from tests.support import LOOPS, ROOT

compat.install()
blocking.install()

IN_MEMORY = "/dev/shm"
"""For temporary files, so that no commit waits for a disk."""
RESTFUL_DASK = {
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "10s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}
"""Or a cluster would keep measuring itself through all the tests that do not use it."""


def pytest_addoption(parser):
    parser.addoption("--loop", default="asyncio", choices=LOOPS, help="For the async tests.")
    parser.addoption(
        "--require-programs",
        action="store_true",
        help="Fail the tests that need a missing program, rather than skip them.",
    )
    parser.addoption(
        "--cold-starts", action="store_true", help="Start a new Python for each command."
    )


def pytest_configure(config):
    warm.is_enabled = not config.getoption("cold_starts")
    if "TMPDIR" not in os.environ and is_roomy_and_runs_programs(IN_MEMORY):
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", IN_MEMORY)  # A failed test's files stay.
        os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=IN_MEMORY)
        config.add_cleanup(partial(shutil.rmtree, tempfile.tempdir, ignore_errors=True))


def is_roomy_and_runs_programs(folder):
    if not os.access(folder, os.W_OK):
        return False
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize > 2 * 2**30 and not disk.f_flag & os.ST_NOEXEC


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # Or each full collection would go through every test and library.


def pytest_terminal_summary(terminalreporter):
    if lines := list(left_out(terminalreporter.stats.get("skipped", []))):
        terminalreporter.section("tests left out", yellow=True)
        terminalreporter.line("\n".join(lines))


def pytest_asyncio_loop_factories(config):
    name = config.getoption("loop")
    return {name: LOOPS[name]}


@pytest.fixture
async def engine():
    async with Engine(delays=False) as engine:
        yield engine


@pytest.fixture(scope="session")
def postgres_programs(pytestconfig):
    need("PostgreSQL", pytestconfig)


@pytest.fixture(scope="session")
def postgres_server(postgres_programs, tmp_path_factory):
    with scratch_server(tmp_path_factory.mktemp("postgres")) as server:
        with psycopg.connect(server.url, autocommit=True) as db:
            db.execute("ALTER SYSTEM SET fsync = off")  # Only a power cut would tell.
            db.execute("SELECT pg_reload_conf()")
        yield server


@pytest.fixture
def database(postgres_server):
    """The URL of an empty one."""
    with psycopg.connect(postgres_server.url, autocommit=True) as db:
        db.execute("DROP SCHEMA IF EXISTS asyncflow, public CASCADE; CREATE SCHEMA public")
    return postgres_server.url


@pytest.fixture
def store_file(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue("database" if request.param == "postgres" else "store_file")


@pytest.fixture
def default_store(store, own_home, monkeypatch):
    monkeypatch.setenv("ASYNCFLOW_STORE", str(store))
    Store(store).close()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_store(request):
    name = {"sqlite": "store_file", "postgres": "database"}.get(request.param)
    return name and request.getfixturevalue(name)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    with scratch_cluster(folder, PYTHONPATH=str(ROOT), **RESTFUL_DASK) as cluster:
        cluster.add_worker("--resources", "GPU=1 reports=1", threads=8)
        yield cluster


@pytest.fixture(params=["isolated", "process", "dask"])
def abroad(request):
    """An engine's options for running all its tasks in workers."""
    if request.param != "dask":
        return {"executor": request.param, "processes": 4}
    return {"executor": "dask", "dask": request.getfixturevalue("cluster").address}


@pytest.fixture
def spawn(tmp_path):
    """Starts a Python script or a command, whose stdin and stdout are pipes."""
    started = []

    def start(script, *arguments):
        words = (
            [sys.executable, "-c", textwrap.dedent(script)] if isinstance(script, str) else script
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(warm.start([*words, *arguments], cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(params=LOOPS)
def loop_factory(request):
    return LOOPS[request.param]


@pytest.fixture(autouse=True)
def blocking_calls():
    """Any that the engine makes on a loop fails the test."""
    blocking.calls.clear()
    yield blocking.calls
    if blocking.calls:
        pytest.fail("\n".join(["The loop was blocked:", *sorted(set(blocking.calls))]), False)


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def own_home(monkeypatch, homes):
    """The command stores its runs there."""
    for name in [name for name in os.environ if name.startswith("ASYNCFLOW_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ASYNCFLOW_HOME", tempfile.mkdtemp(dir=homes))


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    """Loading a DAG file adds its folder to the path."""
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(autouse=True)
def own_secrets():
    """Those of Variables and Connections last for good, and would be masked in later tests."""
    yield
    while registry._by_source:
        for texts in registry._by_source.popitem()[1]:
            registry._hold(texts, -1)
    registry._lasting = None


@pytest.fixture
def parked(monkeypatch):
    """Runs are parked at once. It gives what waits until an engine has only so many in memory."""
    monkeypatch.setattr(parking, "QUIET", 0.03)
    monkeypatch.setattr(parking, "QUIET_IN_CODE", 0.03)
    monkeypatch.setattr(parking, "SHORTEST_STAY", 0.05)

    async def parked(engine, but=0):
        internals = internals_of(engine)
        while len(internals.active_runs()) > but:
            await asyncio.sleep(0.005)
        await internals.settled()

    return parked

"""A run in workers keeps the modules that its file was loaded with."""

import sys

import pytest

from asyncflow import DagFolder, Engine, Scheduler
from tests.support import eventually, write

TEXT = """
    from {origin} import DAG, task
    from asyncflow import wait_for_signal
    from edited_lib import prices
    from edited_package import VERSION

    with DAG("d", description=VERSION):
        @task
        def charge():
            import edited_lib.prices as later
            return [prices.price(), VERSION, later is prices]

        wait_for_signal("go") >> charge()
"""


@pytest.fixture(autouse=True)
def own_modules():
    yield
    for name in [name for name in sys.modules if name.startswith("edited_")]:
        del sys.modules[name]


@pytest.mark.parametrize("origin", ["asyncflow", "airflow.sdk"])
async def test_old_and_new_runs_take_turns_on_the_same_workers(tmp_path, abroad, origin):
    def release(version):
        write(tmp_path / "edited_lib" / "prices.py", f"def price(): return {version}")
        write(tmp_path / "edited_package" / "__init__.py", f"VERSION = 'v{version}'")

    def served():
        return getattr(scheduler.dags.get("d"), "description", None)

    release(1)
    write(tmp_path / "d.py", TEXT.format(origin=origin))
    async with (
        Engine(**abroad | {"processes": 1}) as engine,
        Scheduler(engine) as scheduler,
        DagFolder(scheduler, tmp_path),
    ):
        await eventually(lambda: served() == "v1")
        old = scheduler.dags["d"]
        runs = [await engine.start(old) for _ in range(2)]
        release(2)
        await eventually(lambda: served() == "v2")
        for run in runs:
            new = await engine.start(scheduler.dags["d"])
            for each, version in (new, 2), (run, 1):
                await engine.signal("d", each.run_id, "go")
                assert (await each.wait()).result("charge") == [version, f"v{version}", True]

"""Where we stand in for Airflow, each of its files loads as if alone."""

import asyncio
import json
import logging
import multiprocessing
import os
import sys

import pytest

from tests.scheduler.test_serving import eventually, serving
from tests.support import command, write

TEAM = """
    import os, sys
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG, BaseOperator, task

    sys.path.insert(0, os.path.dirname(__file__))
    import team_settings

    os.environ["CLOUD_PROJECT"] = team_settings.NAME

    def late():
        import team_settings as settings
        return settings.NAME

    class Defers(BaseOperator):
        def execute(self, context):
            self.defer(trigger=team_settings.Trigger(), method_name="end")

        def end(self, context, event):
            return event

    with DAG(team_settings.NAME, user_defined_macros={"late": late}):
        task(lambda: [late(), os.environ["CLOUD_PROJECT"]], task_id="python")()
        BashOperator(task_id="bash", bash_command="echo {{ late() }} $CLOUD_PROJECT")
        task(lambda row: row.team(), task_id="takes")(task(team_settings.make)())
        Defers(task_id="defers")
"""
SETTINGS = """
    from dataclasses import dataclass
    from airflow.triggers.base import BaseTrigger, TriggerEvent

    NAME = "{}"

    @dataclass
    class Row:
        number: int

        def team(self):
            return NAME

    def make():
        return Row(1)

    class Trigger(BaseTrigger):
        def serialize(self):
            return "team_settings.Trigger", {{}}

        async def run(self):
            import team_settings
            yield TriggerEvent(team_settings.NAME)
"""


@pytest.fixture
def teams(tmp_path):
    for team in "ab":
        write(tmp_path / "dags" / team / "team_settings.py", SETTINGS.format(team))
        write(tmp_path / "dags" / team / "flow.py", TEAM)
    write(tmp_path / "dags" / ".airflowignore", "team_settings")
    return tmp_path / "dags"


def expected(team):
    return {"python": [team, team], "bash": f"{team} {team}", "takes": team, "defers": team}


async def test_each_file_has_its_own_modules_and_variables(teams, any_store):
    async with serving(teams, any_store) as (scheduler, _):
        await eventually(lambda: len(scheduler.dags) == 2)
        runs = await asyncio.gather(*(scheduler.engine.run(scheduler.dags[t]) for t in "ab"))
        for team, run in zip("ab", runs, strict=True):
            assert {name: run.result(name) for name in expected(team)} == expected(team)
    assert "CLOUD_PROJECT" not in os.environ and "team_settings" not in sys.modules
    assert str(teams / "a") not in sys.path


@pytest.mark.parametrize("executor", ["isolated", "process", "local"])
def test_so_it_has_under_the_command(teams, executor):
    for team in "ab":
        done = command("run", teams, team, "--json", "--executor", executor)
        got = {each["task_id"]: each["xcom"] for each in json.loads(done.stdout)["tasks"]}
        assert {name: got[name]["return_value"] for name in expected(team)} == expected(team)


async def test_an_edited_helper_reloads_only_the_files_that_use_it(teams):
    async with serving(teams) as (scheduler, _):
        await eventually(lambda: len(scheduler.dags) == 2)
        untouched = scheduler.dags["b"]
        write(teams / "a" / "team_settings.py", SETTINGS.format("c"))
        await eventually(lambda: sorted(scheduler.dags) == ["b", "c"])
        assert scheduler.dags["b"] is untouched
        assert (await scheduler.engine.run(scheduler.dags["c"])).result("python") == ["c", "c"]


async def test_a_helpers_top_level_is_fresh_while_another_run_waits(tmp_path):
    write(tmp_path / "clock.py", "import time\nNOW = time.time_ns()")
    text = """
        import clock
        from airflow.sdk import DAG, task

        with DAG("report", user_defined_macros={"loaded": clock.NOW}):
            task(lambda shown: (clock.NOW, shown), task_id="when")("{{ loaded }}")
        with DAG("waiter"):
            task.sensor(bool, poke_interval=600)()
    """
    write(tmp_path / "report.py", text)
    async with serving(tmp_path, max_age=0) as (scheduler, _):
        await eventually(lambda: scheduler.dags)
        engine = scheduler.engine
        waiter = await engine.start(scheduler.dags["waiter"])
        first, second = [(await engine.run(scheduler.dags["report"])).result("when") for _ in "12"]
        await waiter.cancel()
    assert first[0] < second[0] and first[1] < second[1]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("import ctypes; ctypes.string_at(0)", "bad.py:2: It crashes Python"),
        ("import os; os._exit(3)", "exited with code 3"),
        ("import ctypes; ctypes.PyDLL(None).sleep(600)", "bad.py:2: It was still loading"),
    ],
    ids=["segfault", "exit", "holds the GIL"],
)
async def test_a_file_that_would_end_the_daemon_is_a_load_error(tmp_path, line, problem):
    text = "from airflow.sdk import DAG, task\n{}\nwith DAG('{}'): task(int)()"
    write(tmp_path / "good.py", text.format("", "good"))
    async with serving(tmp_path, load_timeout=5) as (scheduler, files):
        write(bad := tmp_path / "bad.py", text.format(line, "bad"))
        await eventually(lambda: files.errors and scheduler.dags)
        assert problem in str(files.errors[str(bad)])
        assert (await scheduler.engine.run(scheduler.dags["good"])).state == "success"
        write(bad, text.format("", "bad"))
        await eventually(lambda: "bad" in scheduler.dags)
        assert not files.errors


MEDDLES = """
    import logging.config, multiprocessing, os, signal
    from airflow.sdk import DAG, task
    from prometheus_client import Counter
    import shared_helper

    Counter("own_rows", "Rows")
    multiprocessing.set_start_method("spawn")
    logging.config.dictConfig({"version": 1})
    signal.signal(signal.SIGTERM, print)
    os.umask(0)

    with DAG(os.path.basename(__file__)[:-3]):
        task(lambda: (os.umask(0), signal.getsignal(signal.SIGTERM) is print), task_id="look")()
"""


async def test_files_that_change_the_process_load_again_and_leave_it_as_it_was(tmp_path):
    def state():
        os.umask(umask := os.umask(0))
        return (
            umask,
            multiprocessing.get_start_method(True),
            logging.getLogger("asyncflow").disabled,
        )

    parser = "vars(argparse).setdefault('OF_A_TEST', argparse.ArgumentParser())"
    write(tmp_path / "dags" / "shared_helper.py", f"import argparse\n{parser}.add_argument('-x')")
    for name in "ab":
        write(tmp_path / "dags" / f"{name}.py", MEDDLES)
    before = state()
    async with serving(tmp_path / "dags", max_age=0) as (scheduler, files):
        await eventually(lambda: len(scheduler.dags) == 2 or files.errors)
        for name in "aba":
            assert (await scheduler.engine.run(scheduler.dags[name])).result("look") == (0, True)
        assert not files.errors and state() == before

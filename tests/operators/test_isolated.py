"""Functions that run in another Python."""

import asyncio
import os
import sys
import zipfile

import pytest
import uv

from asyncflow import (
    DAG,
    BranchExternalPythonOperator,
    DefinitionError,
    EmptyOperator,
    Engine,
    ExternalPythonOperator,
    PythonVirtualenvOperator,
    load_dags,
    task,
)
from tests.support import is_alive, run_once, run_task, write

external = task.external_python(python=sys.executable)


@pytest.fixture(params=["pip", "uv"])
def installer(request, monkeypatch, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    if request.param == "uv":
        (folder / "uv").symlink_to(uv.find_uv_bin())
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("UV_OFFLINE", "1")


@pytest.fixture
def wheel(tmp_path):
    path = tmp_path / "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as file:
        file.writestr("tiny.py", "FACTOR = 7")
        file.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0"
        )
        file.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        file.writestr("tiny-1.0.dist-info/RECORD", "")
    return path


async def test_mapped_instances_share_a_cached_environment(installer, wheel, tmp_path):
    write(tmp_path / "requirements.txt", "# A comment\n{{ params.wheel }}\n")
    file = write(
        tmp_path / "scale.py",
        f"""
        from airflow.sdk import DAG, task

        with DAG("scale", params={{"wheel": "{wheel}"}}):
            @task.virtualenv(
                requirements="requirements.txt",
                index_urls=[],
                system_site_packages=False,
                venv_cache_path="{tmp_path}/cache",
            )
            def scale(number, **context):
                import importlib.util, tiny
                assert not importlib.util.find_spec("pendulum")
                assert context["logical_date"].year == 2024
                return number * tiny.FACTOR

            @task.external_python(python="{sys.executable}")
            def total(numbers):
                return sum(numbers)

            total(scale.expand(number=[1, 2, 3]))
        """,
    )
    run = await run_once(load_dags(file)["scale"])
    assert (run.result("scale"), run.result("total")) == ([7, 14, 21], 42)
    assert sum("Installing the" in each.log for each in run.get_task_instances("scale")) == 1


async def test_a_missing_requirement_is_named(installer):
    def never():
        pass

    record = await run_task(
        lambda: PythonVirtualenvOperator(
            task_id="t", python_callable=never, requirements="not-there", index_urls=[]
        )
    )
    assert "Installing the requirements" in record.reason and "not-there" in str(record.error)


async def test_system_site_packages_are_the_engines(installer):
    @task.virtualenv(serializer="cloudpickle")
    def look(double, logical_date, dag_run):
        from airflow.sdk import Variable

        return double(2), logical_date.add(days=1).day, dag_run.conf, Variable.get("x", 1)

    record = await run_task(lambda: look(lambda number: number * 2), conf={"a": 1})
    assert record.xcoms.get("return_value") == (4, 5, {"a": 1}, 1), record.log


async def test_string_args_and_environment(monkeypatch):
    monkeypatch.setenv("OUTER", "1")

    @task.external_python(
        python=sys.executable, string_args=["a", 2], env_vars={"INNER": "2"}, inherit_env=False
    )
    async def look() -> pytest.Item:
        text = """
  kept"""
        return virtualenv_string_args, os.getenv("OUTER"), os.getenv("INNER"), text  # noqa: F821

    assert (await run_task(look)).xcoms["return_value"] == (["a", "2"], None, "2", "\n  kept")


async def test_errors_are_clear():
    @external
    def raises():
        raise KeyError("colour")

    @external
    def needs(ti):
        pass

    @external
    def takes(value):
        return lambda: value

    record = await run_task(raises)
    assert record.reason == "`raises` failed with KeyError: 'colour'"
    assert 'raise KeyError("colour")' in record.log
    assert "`ti` cannot be sent" in (await run_task(needs)).reason
    assert "`value` cannot be sent" in (await run_task(lambda: takes(value=lambda: 1))).reason
    assert "result cannot be sent" in (await run_task(lambda: takes(1))).reason
    assert "absolute path" in (await run_task(raises.override(python="python"))).reason
    with pytest.raises(DefinitionError, match="made with `def`"):
        ExternalPythonOperator(task_id="t", python=sys.executable, python_callable=lambda: 1)


def leave(code):
    sys.exit(code)


async def test_exit_codes_of_a_mapped_operator():
    with DAG("codes") as dag:
        ExternalPythonOperator.partial(
            task_id="t", python=sys.executable, python_callable=leave, skip_on_exit_code=3
        ).expand(op_args=[[0], [3], [4]])
    states = [each.state for each in (await run_once(dag)).get_task_instances("t")]
    assert states == ["success", "skipped", "failed"]


def choose():
    return "left"


@pytest.mark.parametrize(
    "branch",
    [
        task.branch_virtualenv(choose),
        task.branch_external_python(choose, python=sys.executable),
        lambda: BranchExternalPythonOperator(
            task_id="choose", python=sys.executable, python_callable=choose
        ),
    ],
)
async def test_branches(branch):
    with DAG("branch") as dag:
        branch() >> [EmptyOperator(task_id="left"), EmptyOperator(task_id="right")]
    run = await run_once(dag)
    assert run.states == {"choose": "success", "left": "success", "right": "skipped"}


@external
def hang():
    import signal

    print(os.getpid())
    signal.pause()


async def test_the_log_is_live_and_cancelling_kills():
    with DAG("hang") as dag:
        hang()
    lines = asyncio.Queue()
    async with Engine() as engine:
        engine.subscribe_to_output(lambda output: lines.put_nowait(output.entry.text))
        run = await engine.start(dag)
        pid = int(await lines.get())
        await run.cancel()
    assert not is_alive(pid)


async def test_a_timeout_ends_it():
    assert "timed out" in (await run_task(hang.override(execution_timeout=0.3))).reason

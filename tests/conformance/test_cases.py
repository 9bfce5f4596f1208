"""Every recorded case gives what real Airflow gave, from the command and from the API."""

import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from asyncflow import Engine, load_dags
from asyncflow.core.values import to_json_data
from tests import warm
from tests.conformance import check
from tests.support import COMMAND

HERE = Path(__file__).parent
CASES = sorted((HERE / "cases").glob("*.py"))
PARTS = 4


@pytest.mark.timeout(300)
def test_command():
    with ThreadPoolExecutor(4) as pool:
        problems = pool.map(lambda case: check.check(case, COMMAND, warm.start), CASES)
    assert {case.stem: found for case, found in zip(CASES, problems, strict=True) if found} == {}


@pytest.fixture
def scratch(monkeypatch):
    """Some cases share a temporary file between their tasks and callbacks."""

    def use(folder):
        monkeypatch.setattr(tempfile, "tempdir", str(folder))
        os.environ["TMPDIR"] = str(folder)

    with mock.patch.dict(os.environ):
        yield use


async def differences(case, engine, dags):
    expected = json.loads((HERE / "expected" / f"{case.stem}.json").read_text("utf-8"))
    dags |= load_dags(case)
    run = await engine.run(
        dags[case.stem], conf=expected["conf"], logical_date=expected["logical_date"]
    )
    await engine.join()
    tasks = [
        {
            "task_id": instance.task_id,
            "map_index": instance.map_index,
            "state": instance.state,
            "try_number": instance.try_number,
            "xcom": to_json_data(instance.xcoms),
        }
        for instance in run.get_task_instances()
    ]
    return list(check.differences(expected, {"state": run.state, "tasks": tasks}))


@pytest.mark.parametrize("any_store", ["memory", "postgres"], indirect=True)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
async def test_api(case, any_store, scratch, tmp_path):
    scratch(tmp_path)
    async with Engine(dags=(dags := {}), store=any_store, delays=False) as engine:
        assert await differences(case, engine, dags) == []


@pytest.mark.parametrize("executor", ["isolated", "process", "dask"])
@pytest.mark.parametrize("part", range(PARTS))
async def test_in_workers(executor, part, scratch, tmp_path, request):
    """Many cases share an engine, so that its workers are warm and start only once."""
    cluster = request.getfixturevalue("cluster") if executor == "dask" else None
    scratch(cluster.folder if cluster else tmp_path)
    options = {"executor": executor, "dask": cluster and cluster.address}
    async with Engine(dags=(dags := {}), delays=False, **options) as engine:
        found = {case.stem: await differences(case, engine, dags) for case in CASES[part::PARTS]}
    assert found == {name: [] for name in found}

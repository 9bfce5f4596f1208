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
from tests.conformance import check
from tests.support import COMMAND

HERE = Path(__file__).parent
CASES = sorted((HERE / "cases").glob("*.py"))


def test_command():
    with ThreadPoolExecutor(4) as pool:
        problems = pool.map(lambda case: check.check(case, COMMAND), CASES)
    assert {case.stem: found for case, found in zip(CASES, problems, strict=True) if found} == {}


@pytest.fixture(params=["memory", "process", "dask", "postgres"])
def options(request):
    match request.param:
        case "process":
            return {"executor": "process"}
        case "dask":
            return {"executor": "dask", "dask": request.getfixturevalue("cluster").address}
        case "postgres":
            return {"store": request.getfixturevalue("database")}
    return {}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
async def test_api(case, options, request, tmp_path, monkeypatch):
    if "dask" in options:  # Some cases share a temporary file between tasks and callbacks.
        tmp_path = request.getfixturevalue("cluster").folder
    expected = json.loads((HERE / "expected" / f"{case.stem}.json").read_text("utf-8"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with mock.patch.dict(os.environ, TMPDIR=str(tmp_path)):
        dags = load_dags(case)
        dag = dags[case.stem]
        async with Engine(dags=dags, delays=False, **options) as engine:
            run = await engine.run(
                dag, conf=expected["conf"], logical_date=expected["logical_date"]
            )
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
    assert list(check.differences(expected, {"state": run.state, "tasks": tasks})) == []

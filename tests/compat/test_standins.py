"""The stand-ins for Airflow's own classes and functions."""

import pytest

from asyncflow import check_dags
from tests.support import write


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("models", "DagModel"),
        ("models.dataset", "DatasetModel"),
        ("api.common.mark_tasks", "set_state"),
    ],
)
def test_a_check_finds_whatever_needs_airflows_database(tmp_path, module, name):
    write(tmp_path / "tidy.py", f"from airflow.{module} import {name}")
    (finding,) = check_dags(tmp_path / "tidy.py").findings
    assert finding.kind == "unsupported"
    assert f"`{name}` is of Airflow's database" in finding.message

"""The stand-ins for Airflow's own classes and functions."""

import os
from unittest.mock import patch

import pytest
from airflow.configuration import AirflowConfigException, conf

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


def test_a_section_with_a_dot_is_set_as_it_is_read():
    with pytest.raises(AirflowConfigException, match="Set AIRFLOW__PROVIDERS_OURS__DRIVER"):
        conf.get("providers.ours", "driver")
    with patch.dict(os.environ):
        conf.set("providers.ours", "driver", "fast")
        assert conf.get("providers.ours", "driver") == "fast"

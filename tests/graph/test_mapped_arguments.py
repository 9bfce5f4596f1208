"""A mapped group's arguments while the DAG is being built."""

import airflow
import pytest

from asyncflow import DAG, DagWarning, DefinitionError, task, task_group


@task_group
def per_file(name):
    task(lambda path: path, task_id="read")(f"/data/{name}.csv")


def test_formatting_one_is_refused():
    with DAG("ours"), pytest.raises(DefinitionError, match="`name` has no value"):
        per_file.expand(name=["a"])


def test_an_airflow_file_that_formats_one_loads_with_a_warning():
    with airflow.DAG("theirs"), pytest.warns(DagWarning, match="`name` has no value"):
        per_file.expand(name=["a"])

"""Each script of steps.txt gives what real Airflow gave, but for the differences below."""

import json

import pytest

from tests.cli.airflow.steps import HERE, facts, make_home, scripts
from tests.cli.airflow.support import airflow

OUR_OWN = {"id", "is_encrypted", "is_extra_encrypted", "triggering_user_name"}
"""These fields must be there, but tell of Airflow's database and of who recorded it."""


def with_known_differences(recorded, version):
    """docs/airflow-command.md lists them."""
    line = recorded["line"]
    for row in recorded.get("data") or ():
        if row.get("pool") == "default_pool" and row["slots"] == "128":
            row["slots"] = "-1"
        if "--hide-sensitive" in line and "get_uri" in row:
            row["get_uri"] = row["get_uri"].partition("?")[0]
        if version == 3 and line.startswith(("dags pause", "dags unpause")):
            row["is_paused"] = str(row["is_paused"] == "False")
        if version == 3 and line.startswith("dags trigger"):
            row["data_interval_start"] = row["data_interval_end"] = row["logical_date"]
    if version == 3 and line.startswith("tasks test") and "nowhere" in line:
        recorded["code"] = 1
    return recorded


def comparable(found):
    """Airflow's rows come in its database's order, and an error here begins with its place."""
    for row in found.get("data") or ():
        row |= dict.fromkeys(OUR_OWN & row.keys())
        if "error" in row:
            row["error"] = row["error"].removeprefix("HOME/dags/broken.py:3: ")
    if found.get("data"):  # As pairs, since the order of fields is that of a table's columns.
        found["data"] = sorted((list(row.items()) for row in found["data"]), key=str)
    if "words" in found:
        found["words"][1:] = sorted(found["words"][1:])
    return found


@pytest.mark.timeout(400)
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("script", scripts(2))
def test_a_script_gives_what_airflow_gave(script, version, tmp_path):
    make_home(home := tmp_path / "airflow", script)
    text = (HERE / "expected" / f"{script}{version}.jsonl").read_text()
    recording = [json.loads(each) for each in text.splitlines()]
    assert [each["line"] for each in recording] == scripts(version)[script]
    for recorded in recording:
        line = recorded["line"]
        done = airflow(line, home, ASYNCFLOW_AIRFLOW_VERSION=str(version))
        found = {"line": line} | facts(line, done.returncode, done.stdout, home)
        expected = with_known_differences(recorded, version)
        assert comparable(found) == comparable(expected), done.stderr
        if found.get("data") is not None and "-o json" in line:
            assert isinstance(json.loads(done.stdout), list)  # Nothing else is on stdout.

"""Connection URIs, against what Airflow made of them."""

import json

import pytest

from asyncflow import AsyncflowError, Connection
from tests.support import ROOT

TABLE = json.loads((ROOT / "tests/conformance/tables/connection_uris.json").read_text())
# Airflow raises for these, or loses their host and a letter. Each gives its type, host and schema.
PLAINLY_MEANT = {
    "google_cloud_platform://?project=x": ("google_cloud_platform", "", ""),
    "my_db://u:p@h/db": ("my_db", "h", "db"),
    "spark://spark://master:7077": ("spark", "spark://master", ""),
    "http://h/path?next=https://other.org": ("http", "h", "path"),
    "http://u:p@h/path?next=https://other.org": ("http", "h", "path"),
}


@pytest.mark.parametrize("row", TABLE, ids=[row["uri"] for row in TABLE])
def test_a_uri_parses_as_in_airflow(row):
    uri, expected = row["uri"], row["3.3.2"]
    if uri in PLAINLY_MEANT:
        parsed = Connection.parse("c", uri)
        assert (parsed.conn_type, parsed.host, parsed.schema) == PLAINLY_MEANT[uri]
    elif expected is None:
        with pytest.raises(AsyncflowError, match="is not valid"):
            Connection.parse("c", uri)
    else:
        assert {name: getattr(Connection.parse("c", uri), name) for name in expected} == expected
        # Airflow 2 has `None` for an empty password.
        assert row["2.11.2"] in (expected, expected | {"password": None})


def test_nested_extras_are_decoded_on_request():
    connection = Connection("c", extra={"keys": '{"a": 1}', "city": "Busan", "port": 5})
    assert connection.get_extra_dejson()["keys"] == '{"a": 1}'
    assert connection.get_extra_dejson(nested=True) == {
        "keys": {"a": 1},
        "city": "Busan",
        "port": 5,
    }

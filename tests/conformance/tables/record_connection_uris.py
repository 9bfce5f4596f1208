"""Record how this Airflow parses each URI of connection_uris.json, into its version's column."""

import json
from pathlib import Path

import airflow

FIELDS = "conn_type", "login", "password", "host", "port", "schema", "extra"
TABLE = Path(__file__).with_name("connection_uris.json")


def parsed(uri):
    try:
        if airflow.__version__.startswith("2"):
            from airflow.models import Connection

            connection = Connection("c", uri=uri)
        else:
            from airflow.sdk import Connection

            connection = Connection.from_uri(uri, "c")
    except Exception:
        return None
    return {name: getattr(connection, name) for name in FIELDS}


if __name__ == "__main__":
    rows = [
        row | {airflow.__version__: parsed(row["uri"])} for row in json.loads(TABLE.read_text())
    ]
    TABLE.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")

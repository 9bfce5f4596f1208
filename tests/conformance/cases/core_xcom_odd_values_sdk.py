"""Which unusual values Airflow 3 accepts as an XCom, and what comes back."""

import enum
from collections import Counter, namedtuple
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from airflow.sdk import DAG, task

Colour = enum.Enum("Colour", {"RED": "red"}, type=str)
Shape = enum.Enum("Shape", ["ROUND"])
VALUES = {
    "set": {1},
    "frozenset": [frozenset({2})],
    "decimal": Decimal("1.50"),
    "uuid": UUID(int=7),
    "timedelta": timedelta(hours=1),
    "time": time(4, 30),
    "bytes": b"raw",
    "path": Path("a"),
    "range": range(2),
    "str_enum": Colour.RED,
    "plain_enum": Shape.ROUND,
    "counter": Counter("aa"),
    "named_tuple": namedtuple("Point", "x y")(1, 2),
    "tuple_in_tuple": ((1,), [(2,)]),
    "odd_keys": {True: 1, None: 2, 1.5: 3},
    "date_key": {date(2024, 1, 1): 1},
    "naive": datetime(2024, 1, 1, 9),
}

with DAG("core_xcom_odd_values_sdk", start_date=datetime(2024, 1, 1)):

    @task
    def round_trip(name, ti=None):
        ti.xcom_push("probe", VALUES[name])
        back = ti.xcom_pull(task_ids=ti.task_id, key="probe")
        ti.xcom_push("probe", "seen")
        return [type(back).__name__, sorted(back) if isinstance(back, dict) else str(back)]

    for name in VALUES:
        round_trip.override(task_id=name)(name)

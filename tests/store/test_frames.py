"""A stored DataFrame comes back exactly, or is refused."""

import numpy
import pandas
import pytest
from pandas import DataFrame, Series

from asyncflow import task
from tests.support import run_task

DAYS = pandas.date_range("2024-03-04", periods=2, name="day", tz="Europe/Paris")
FRAMES = {
    "objects": DataFrame(
        {"id": Series([2**60 + 1, None], dtype=object), "m": [{"a": 1}, {"b": 2}]}
    ),
    "lists": DataFrame({"tags": [["a"], []], "pair": [(1, 2), (3, 4)]}),
    "labels": DataFrame([[1, 2, 3]], columns=["a", 2, "a"], index=[(1, "x")]),
    "no labels": DataFrame([[1.5, None]], dtype=float),
    "levels": DataFrame({"a": [1, 1], "b": "x", "c": [1, 2]})
    .groupby(["a", "b"])
    .agg(["min", "max"]),
    "categories": DataFrame({"c": pandas.Categorical([3, None], [5, 3], ordered=True)}),
    "times": DataFrame({"at": DAYS.tz_localize(None).as_unit("s"), "n": [1, None]}, index=DAYS),
    "nullable": DataFrame({"n": [1, None], "s": ["a", None]}).convert_dtypes(),
    "arrays": DataFrame({"vector": [numpy.ones(2), numpy.zeros(2)]}),
    "no rows": DataFrame({"a": Series(dtype=int), "b": Series(dtype=object)}),
    "no columns": DataFrame(index=range(3, 9, 2)),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
async def test_it_comes_back_exactly(store_file, frame):
    twin = (await run_task(task(lambda: frame, task_id="t"), store=store_file)).xcoms[
        "return_value"
    ]
    pandas.testing.assert_frame_equal(twin, frame, True, True, True, check_exact=True)
    assert repr(twin.to_numpy().tolist()) == repr(frame.to_numpy().tolist())


async def test_one_that_parquet_would_change_is_refused(store_file):
    frame = FRAMES["objects"].assign(vector=FRAMES["arrays"].vector)
    made = await run_task(task(lambda: frame, task_id="t"), store=store_file)
    assert made.state == "failed" and "exactly" in made.reason

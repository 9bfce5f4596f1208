"""`macros` in a template."""

import datetime as dt
import json
import random
import time
import uuid
from importlib import import_module
from typing import Any

import dateutil.parser
import dateutil.relativedelta
import dateutil.tz

from asyncflow.core.blocking import may_wait
from asyncflow.core.dates import to_utc
from asyncflow.core.extensions import EXTENSIONS


def ds_add(ds: str, days: int) -> str:
    """`ds_add("2024-03-04", -4)` is `"2024-02-29"`."""
    return f"{dt.datetime.strptime(str(ds), '%Y-%m-%d') + dt.timedelta(days=days):%Y-%m-%d}"


def ds_format(ds: str, input_format: str, output_format: str) -> str:
    return dt.datetime.strptime(str(ds), input_format).strftime(output_format)


def ds_format_locale(
    ds: str, input_format: str, output_format: str, locale: str | None = None
) -> str:
    """`output_format` is one of Babel's, which must be installed."""
    moment = dt.datetime.strptime(str(ds), input_format)
    return str(
        import_module("babel.dates").format_datetime(
            moment, output_format, locale=locale or "en_US"
        )
    )


def datetime_diff_for_humans(moment: dt.datetime, since: dt.datetime | None = None) -> str:
    return to_utc(moment).diff_for_humans(to_utc(since))


MACROS: dict[str, Any] = {
    "datetime": dt.datetime,
    "timedelta": dt.timedelta,
    "dateutil": dateutil,
    "json": json,
    "time": time,
    "uuid": uuid,
    "random": random.random,
    "ds_add": ds_add,
    "ds_format": ds_format,
    "ds_format_locale": ds_format_locale,
    "datetime_diff_for_humans": datetime_diff_for_humans,
}


class Macros:
    def __init__(self) -> None:
        vars(self).update(MACROS)

    def __getattr__(self, name: str) -> Any:
        if name == "yaml":
            return import_module("yaml")
        for find in () if name.startswith("_") else EXTENSIONS["macros"]:
            may_wait()
            if found := find(name):
                return found
        raise AttributeError(f"There is no macro `{name}`.")

    def __repr__(self) -> str:
        return "<macros>"

"""Import this in a `conftest.py`, and a project's tests get asyncflow under Airflow's names."""

import logging
from pathlib import Path

from asyncflow.compat import install
from asyncflow.compat.folders import make_importable
from asyncflow.compat.settings.applying import as_configured
from asyncflow.compat.standins.configuration import conf
from asyncflow.compat.standins.dialects import dialect_now
from asyncflow.graph.task import Task

install()
Task._lone_dialect = staticmethod(lambda: as_configured(dialect_now()))  # type: ignore[method-assign]
logging.getLogger().setLevel(conf.get("logging", "logging_level").upper())  # As Airflow does.
if (_folder := Path(conf.get("core", "dags_folder"))).is_dir():
    make_importable(_folder)

"""Import this in a `conftest.py`, and a project's tests get asyncflow under Airflow's names."""

import logging
from pathlib import Path

from asyncflow.compat import install
from asyncflow.compat.folders import make_importable
from asyncflow.compat.standins.configuration import conf

install()
logging.getLogger().setLevel(conf.get("logging", "logging_level").upper())  # As Airflow does.
if (_folder := Path(conf.get("core", "dags_folder"))).is_dir():
    make_importable(_folder)

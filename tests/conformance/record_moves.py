"""Print where the installed Airflow 2 sends old names, as compat/paths/moved.json has it."""

import json
from importlib import import_module

PACKAGES = "hooks operators sensors contrib.hooks contrib.operators contrib.sensors"

UNWANTED = "Popen STDOUT TemporaryDirectory gettempdir TriggerDagRunLink ExternalTaskSensorLink"
"""A module's own imports, and links on Airflow's web page."""

moves = {}
for package in (f"airflow.{name}" for name in PACKAGES.split()):
    for module, names in vars(import_module(package))["__deprecated_classes"].items():
        moves[f"{package}.{module}"] = {
            old: ":".join(new.rsplit(".", 1))
            for old, new in names.items()
            if old not in UNWANTED.split()
        }
print(json.dumps(moves, indent=0, sort_keys=True))

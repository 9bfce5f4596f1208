"""What the figures were measured on."""

import os
import platform
import re
import sqlite3
import subprocess
from contextlib import suppress
from typing import Any

import asyncflow
from asyncflow.bench.experiment import usable_cores


def describe_machine() -> dict[str, Any]:
    return {
        "cpu": _processor(),
        "cores": usable_cores(),
        "memory_bytes": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "load_average": round(os.getloadavg()[0], 2),
        "system": platform.platform(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "sqlite": sqlite3.sqlite_version,
        "asyncflow": asyncflow.__version__,
    }


def _processor() -> str:
    with suppress(OSError):  # On ARM, /proc/cpuinfo does not name it.
        listed = subprocess.run(["lscpu"], capture_output=True, env=os.environ | {"LC_ALL": "C"})
        if model := re.search(r"Model name:\s*(\w.*)", listed.stdout.decode(errors="replace")):
            return model[1]
    return platform.processor() or platform.machine()

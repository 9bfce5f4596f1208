"""Telling a project's own modules from installed ones."""

import os
import site
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from asyncflow.graph.source import is_ours

INSTALLED = (*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages())


def is_installed(file: str) -> bool:
    """Whether it is ours, or in one of this Python's own folders."""
    return file.startswith(INSTALLED) or is_ours(file)


def is_of_a_library(module: ModuleType) -> bool:
    return is_installed(str(vars(module).get("__file__")))


def is_projects(file: str) -> bool:
    """Whether it is not installed there, or anywhere else on the path. It may read folders."""
    if is_installed(file):
        return False
    return not any(file.startswith(entry + os.sep) and _has_packages(entry) for entry in sys.path)


@lru_cache(maxsize=256)
def _has_packages(folder: str) -> bool:
    """As after `pip install --target`."""
    return bool(folder) and any(Path(folder).glob("*.dist-info"))

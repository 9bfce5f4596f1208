"""Telling a project's own modules from installed ones."""

import os
import site
import sys
import sysconfig
from functools import lru_cache
from pathlib import Path

from asyncflow.graph.source import is_ours

INSTALLED = (*sysconfig.get_paths().values(), *site.getsitepackages(), site.getusersitepackages())


def is_projects(file: str) -> bool:
    """Whether a module's file is neither ours nor that of an installed package."""
    if file.startswith(INSTALLED) or is_ours(file):
        return False
    return not any(file.startswith(entry + os.sep) and _has_packages(entry) for entry in sys.path)


@lru_cache(maxsize=256)
def _has_packages(folder: str) -> bool:
    """As after `pip install --target`."""
    return bool(folder) and any(Path(folder).glob("*.dist-info"))

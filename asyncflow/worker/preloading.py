"""Making a file's imports before its process is needed, and knowing which cannot cross a fork."""

import gc
import os
import random
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

from asyncflow import compat
from asyncflow.compat import policies
from asyncflow.runtime.project_files import is_projects

_OURS = (
    "asyncflow.compat.loader",
    "asyncflow.graph.jinja",
    "asyncflow.graph.periodic",
    "asyncflow.runtime.assets",
    "asyncflow.runtime.connections",
    "asyncflow.runtime.macros",
    "asyncflow.runtime.task_instance",
    "pendulum",
    "tblib.pickling_support",
)
# Python specialises code as it first runs it, which would take each child time and memory.
_WARM_UP = """
from airflow.sdk import DAG, chain, task
with DAG("warm_up"):
    chain(*(task(int)() for _ in range(30)))
"""
# They have native threads or state, of which Python cannot tell.
_NEVER_FORKED = frozenset(
    {"confluent_kafka", "cupy", "duckdb", "eventlet", "gevent", "grpc", "jax", "jpype", "lightgbm"}
    | {"onnxruntime", "polars", "ray", "tensorflow", "tokenizers", "torch", "xgboost"}
)


def _import(entry: str) -> None:
    module, _, name = entry.partition(":")
    __import__(module, fromlist=[name] if name else [])


def preload_our_own() -> None:
    compat.install()
    for name in _OURS:
        _import(name)
    exec(_WARM_UP, {})
    policies.declared_by_packages()  # It reads a file of every installed package.


def preload_for_one(imports: Iterable[str]) -> None:
    """Preload in a process that will not fork. Errors are left for the file's load to meet."""
    preload_our_own()
    for entry in imports:
        with suppress(Exception):
            _import(entry)


def _descriptors() -> list[str]:
    with suppress(OSError):
        return os.listdir("/dev/fd")
    return []


def preload_safely(entry: str) -> bool:
    """If that returns false, this process is no longer fit to fork."""
    modules, descriptors = set(sys.modules), _descriptors()
    try:
        _import(entry)
    except BaseException:
        return False
    new = [vars(sys.modules[name]) for name in sys.modules.keys() - modules if sys.modules[name]]
    return (
        threading.active_count() == 1
        and len(_descriptors()) <= len(descriptors)
        and _NEVER_FORKED.isdisjoint(sys.modules)
        and not any(is_projects(file) for each in new if (file := each.get("__file__")))
    )


def find_generators() -> list[random.Random]:
    """The random generators that exist. Each child reseeds them, or all would draw alike."""
    gc.unfreeze()
    found = [each for each in gc.get_objects() if issubclass(type(each), random.Random)]
    gc.freeze()  # So that no child's collection copies the pages that it shares.
    return found


def reseed(generators: Iterable[random.Random]) -> None:
    for generator in generators:
        generator.seed()
    if numbers := sys.modules.get("numpy.random"):
        numbers.seed()

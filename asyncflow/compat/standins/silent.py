"""Metrics, lineage and the like. Here nothing listens, and no result depends on them."""

from types import SimpleNamespace
from typing import Any, Self


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _Timer:
    duration = 0.0
    stop = __exit__ = _nothing

    def start(self) -> Self:
        return self

    __enter__ = start


class Stats:
    incr = decr = gauge = timing = staticmethod(_nothing)

    @staticmethod
    def timer(*args: Any, **kwargs: Any) -> _Timer:
        return _Timer()


class HookLineage(SimpleNamespace):
    pass


class NoOpCollector:
    add_input_asset = add_output_asset = create_asset = add_extra = _nothing
    collected_assets = HookLineage(inputs=[], outputs=[], extra=[])
    has_collected = False
    _extra: dict[str, Any] = {}


get_hook_lineage_collector = NoOpCollector


def get_parsing_context() -> SimpleNamespace:
    """A file is always loaded for all its DAGs."""
    return SimpleNamespace(dag_id=None, task_id=None)


class Entity(SimpleNamespace):
    """A file, table or the like in a task's `inlets` or `outlets`."""

    def __init__(self, url: str | None = None, **facts: Any) -> None:
        super().__init__(url=url, **facts)


AUTO = "auto"
Resources = SimpleNamespace
"""Only other executors would read a task's `resources`."""

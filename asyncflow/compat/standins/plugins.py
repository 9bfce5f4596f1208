"""Airflow's plugins. They are imported when a template first asks for a macro that we lack."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from asyncflow.compat import folders
from asyncflow.core.wording import describe
from asyncflow.runtime.log import task_logger

_plugins: dict[str, type[AirflowPlugin]] = {}
_imported: set[object] = set()
_lock = threading.RLock()


class AirflowPlugin:
    """Of what one offers, only macros need registering. A timetable works as it is."""

    name: ClassVar[str | None] = None
    macros: ClassVar[Sequence[Callable[..., Any]]] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.name:
            _plugins[cls.name] = cls


def macros_of(name: str) -> Any:
    if name not in _plugins:
        _import_plugins()
    plugin = _plugins.get(name)
    return plugin and SimpleNamespace(**{macro.__name__: macro for macro in plugin.macros})


def _import_plugins() -> None:
    from importlib.metadata import entry_points

    modules = {entry.module for entry in entry_points(group="airflow.plugins")}
    for folder in folders.plugin_folders():
        modules.update(
            _module_name(file, folder)
            for file in folder.rglob("*.py")
            if b"AirflowPlugin" in file.read_bytes()
        )
    with _lock:
        for module in sorted(modules - _imported):
            _imported.add(module)
            try:
                import_module(module)
            except Exception as error:  # Such as one that adds to Airflow's web server.
                task_logger.warning("The plugin `%s` does not load: %s", module, describe(error))


def _module_name(file: Path, folder: Path) -> str:
    name = ".".join(file.relative_to(folder).with_suffix("").parts)
    return folder.name if name == "__init__" else name.removesuffix(".__init__")


def hookimpl(function: Any = None, **options: Any) -> Any:
    """It marks a listener, which is never called. `asyncflow check` says so."""
    return function or hookimpl


class BaseOperatorLink:
    """A link on Airflow's web page. Operators may still push what it would be made from."""

    operators: ClassVar[list[type]] = []

    @property
    def xcom_key(self) -> str:
        return f"_link_{type(self).__name__}"


class PriorityWeightStrategy:
    """A task that has one is weighed by its `priority_weight` alone."""

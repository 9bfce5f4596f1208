"""The import finder that makes `airflow.*` modules out of a table."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from asyncflow.compat.paths import MODULES
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import did_you_mean

_PACKAGES = {name.rsplit(".", depth)[0] for name in MODULES for depth in range(name.count(".") + 1)}


class AirflowModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        names = MODULES.get(self.__name__, {})
        if name == "__all__":
            return [name for name in names if not name.startswith("_")]
        if name in names:
            home, _, attribute = names[name].partition(":")
            value = getattr(import_module(f"asyncflow.{home}"), attribute or name)
        elif f"{self.__name__}.{name}" in _PACKAGES:
            value = import_module(f"{self.__name__}.{name}")
        else:
            raise AttributeError(missing_name(self.__name__, name))
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule binds it here, and must not hide a function of the same name.
        if not (isinstance(value, AirflowModule) and name in MODULES.get(self.__name__, {})):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted(MODULES.get(self.__name__, {}))


def missing_name(module: str, name: str) -> str:
    hint = did_you_mean(name, MODULES.get(module, {}), cutoff=0.75)
    return f"asyncflow does not provide `{module}.{name}`.{hint}"


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name in _PACKAGES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return AirflowModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Its names are looked up on first use."""


_FINDER = _Finder()


def install() -> None:
    """From now on `import airflow` gives asyncflow, under Airflow's names."""
    if _FINDER in sys.meta_path:
        return
    if getattr(sys.modules.get("airflow"), "__file__", None):
        raise AsyncflowError(
            "Apache Airflow is already imported, so asyncflow cannot stand in for it."
        )
    sys.modules.pop("airflow", None)  # An empty namespace package, made by a provider's files.
    sys.meta_path.insert(0, _FINDER)
    import_module("asyncflow.compat.old_spellings")

"""The import finder that makes `airflow.*` modules out of tables, beside real providers' own."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from asyncflow.compat.paths import EVERYWHERE, all_modules
from asyncflow.compat.providers import FAMILIES, advice_on, provider_of
from asyncflow.compat.signatures import spell_out
from asyncflow.compat.standins.dropped import RESTORERS
from asyncflow.compat.versions import release_for
from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import did_you_mean

_NAMESPACES = {"airflow.providers", *(f"airflow.providers.{family}" for family in FAMILIES)}

_VERSIONS = {("airflow", "__version__"), ("airflow.version", "version")}


@cache
def _packages() -> set[str]:
    return {name.rsplit(".", n)[0] for name in all_modules() for n in range(name.count(".") + 1)}


def _is_ours(module: str) -> bool:
    """Old names within a provider exist only if that is installed. Our own e-mail needs none."""
    provider = provider_of(module)
    if module not in _packages() or provider in (None, "smtp"):
        return module in _packages() or module in _NAMESPACES
    parts = module.split(".")[2 : 3 + str(provider).count("-")]
    return any(
        os.path.isdir(os.path.join(folder, *parts))
        for folder in _ProviderFolders("airflow.providers")
    )


def _look_up(module: str, name: str) -> Any:
    if (target := all_modules().get(module, {}).get(name)) is None:
        raise AttributeError(missing_name(module, name))
    return _fetch(target)


def _fetch(target: str) -> Any:
    home, _, attribute = target.partition(":")
    module = import_module(home)
    spell_out(value := getattr(module, attribute) if attribute else module)
    return value


class AirflowModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        names, child = all_modules().get(self.__name__, {}), f"{self.__name__}.{name}"
        if name == "__all__":
            return [name for name in names if not name.startswith("_")]
        if (self.__name__, name) in _VERSIONS:
            return release_for(sys._getframe(1).f_globals)
        if name in names:
            value = _look_up(self.__name__, name)
        elif not name.startswith("_") and _FINDER.has(child, self.__path__):
            value = import_module(child)
        elif self.__name__.endswith(".macros") and not name.startswith("_"):
            value = getattr(import_module("asyncflow.runtime.macros").Macros(), name)
        elif names and name in EVERYWHERE and not provider_of(self.__name__):
            value = _fetch(EVERYWHERE[name])
        else:
            raise AttributeError(missing_name(self.__name__, name))
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule binds it here, and must not hide a function of the same name.
        if not (isinstance(value, AirflowModule) and name in all_modules().get(self.__name__, {})):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted(all_modules().get(self.__name__, {}))


def missing_name(module: str, name: str) -> str:
    if not name.startswith("_") and provider_of(f"{module}.{name}"):
        return advice_on(f"{module}.{name}")
    hint = did_you_mean(name, all_modules().get(module, {}), cutoff=0.75)
    return f"asyncflow does not provide `{module}.{name}`.{hint}"


class _ProviderFolders(Sequence[str]):
    """It follows `sys.path`, as a namespace package's own would."""

    def __init__(self, package: str) -> None:
        self._parts = package.split(".")

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __iter__(self) -> Any:
        folders = (os.path.join(entry, *self._parts) for entry in sys.path)
        return filter(os.path.isdir, folders)


class _WithOldNames:
    """Loads a provider's real module, and gives it the names that it has dropped."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        self._real.exec_module(module)
        if restore := RESTORERS.get(module.__name__):
            restore(module)
        own = vars(module).get("__getattr__")
        if not (old_names := all_modules().get(module.__name__)):
            return

        def look_up(name: str) -> Any:
            return own(name) if own and name not in old_names else _look_up(module.__name__, name)

        vars(module)["__getattr__"] = look_up


class _Finder:
    def has(self, name: str, path: Sequence[str]) -> bool:
        return _is_ours(name) or bool(path and PathFinder.find_spec(name, path))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "airflow" or not (_is_ours(name) or name in RESTORERS):
            return None
        if provider_of(name) and (real := PathFinder.find_spec(name, path)):
            if (name in all_modules() or name in RESTORERS) and real.loader:
                real.loader = _WithOldNames(real.loader)  # type: ignore[assignment]
            return real
        return ModuleSpec(name, self, is_package=True) if _is_ours(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return AirflowModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Its names are looked up on first use."""
        if module.__name__ in _NAMESPACES:
            module.__path__ = _ProviderFolders(module.__name__)  # type: ignore[assignment]


_FINDER = _Finder()


def find_spec(name: str) -> ModuleSpec | None:
    return _FINDER.find_spec(name, None)


def install() -> None:
    """From now on `import airflow` gives asyncflow, under Airflow's names."""
    if _FINDER in sys.meta_path:
        return
    if getattr(sys.modules.get("airflow"), "__file__", None):
        raise AsyncflowError(
            "Apache Airflow is already imported, so asyncflow cannot stand in for it."
        )
    for name in ("airflow", *_NAMESPACES):  # Empty namespaces, made by a provider's files.
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, _FINDER)
    import_module("asyncflow.compat.extensions")

"""Small things from `airflow.utils` that providers and projects import."""

from __future__ import annotations

import itertools
import os
import random
import re
import socket
import string
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from asyncflow.compat.folders import dag_files
from asyncflow.compat.standins.configuration import conf
from asyncflow.core.errors import AirflowTaskTimeout, AsyncflowError
from asyncflow.graph.options import TaskOptions
from asyncflow.graph.params import NOTSET

SET_DURING_EXECUTION = NOTSET
DEFAULT_QUEUE = TaskOptions.queue
ID_LEN, MAX_XCOM_SIZE = 250, 49_344
WEB_COLORS = {"LIGHTBLUE": "#4d9de0", "LIGHTORANGE": "#FF9933"}


def get_random_string(length: int = 8, choices: str = string.ascii_letters + string.digits) -> str:
    return "".join(random.choices(choices, k=length))


class _OrOurs(type):
    def __instancecheck__(cls, value: object) -> bool:
        return (cls is ArgNotSet and value is NOTSET) or super().__instancecheck__(value)


class ArgNotSet(metaclass=_OrOurs):
    """Providers derive sentinels of their own from it, which our enum would not allow."""


def is_arg_set(value: object) -> bool:
    return not isinstance(value, ArgNotSet)


def is_container(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if is_container(value) else (value,)


def as_flattened_list(nested: Iterable[Iterable[Any]]) -> list[Any]:
    return list(itertools.chain.from_iterable(nested))


def chunks(items: Sequence[Any], chunk_size: int) -> Iterator[Sequence[Any]]:
    if chunk_size < 1:
        raise ValueError("A chunk's size must be 1 or more.")
    return (items[start : start + chunk_size] for start in range(0, len(items), chunk_size))


def exactly_one(*values: object) -> bool:
    return [bool(value) for value in values].count(True) == 1


def at_most_one(*values: object) -> bool:
    return [is_arg_set(value) and bool(value) for value in values].count(True) <= 1


def merge_dicts(dict1: Mapping[Any, Any], dict2: Mapping[Any, Any]) -> dict[Any, Any]:
    shared = (key for key in dict1.keys() & dict2.keys() if isinstance(dict2[key], dict))
    return {**dict1, **dict2, **{key: merge_dicts(dict1[key], dict2[key]) for key in shared}}


def prune_dict(val: Any, mode: str = "strict") -> Any:
    """Without what is `None`, or in the mode "truthy" false, at any depth."""
    stays = {"strict": lambda item: item is not None, "truthy": bool}[mode]
    if isinstance(val, dict):
        return {key: kept for key in val if stays(kept := prune_dict(val[key], mode))}
    if isinstance(val, list):
        return [kept for item in val if stays(kept := prune_dict(item, mode))]
    return val


def convert_camel_to_snake(camel_str: str) -> str:
    return re.sub("(?!^)([A-Z]+)", r"_\1", camel_str).lower()


def validate_key(k: str, max_length: int = 250) -> None:
    if not isinstance(k, str) or len(k) > max_length or not re.fullmatch(r"[\w.-]+", k):
        raise AsyncflowError(f"{k!r} must be up to {max_length} letters, digits, `_`, `.` and `-`.")


def to_boolean(astring: str | None) -> bool:
    return (astring or "").strip().lower() in ("true", "t", "y", "yes", "on", "1")


def md5(data: bytes = b"") -> Any:
    import hashlib

    return hashlib.md5(data, usedforsecurity=False)


def qualname(o: Any, use_qualname: bool = False, exclude_module: bool = False) -> str:
    named = o if hasattr(o, "__qualname__") else type(o)
    name = named.__qualname__ if use_qualname or isinstance(named, type) else named.__name__
    is_bare = exclude_module or named.__module__ == "builtins"
    return str(name) if is_bare else f"{named.__module__}.{name}"


def is_valid_dotpath(path: object) -> bool:
    return isinstance(path, str) and all(part.isidentifier() for part in path.split("."))


def iter_namespace(ns: Any) -> Iterator[Any]:
    import pkgutil

    return pkgutil.iter_modules(ns.__path__, f"{ns.__name__}.")


@contextmanager
def patch_environ(new_env_variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in new_env_variables}
    os.environ.update(new_env_variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def add_deprecated_classes(
    module_imports: Mapping[str, Mapping[str, str]], package: str, **ignored: Any
) -> None:
    def forwarding(names: Mapping[str, str]) -> Callable[[str], Any]:
        def look_up(name: str) -> Any:
            if name not in names:
                raise AttributeError(name)
            module, _, attribute = names[name].rpartition(".")
            return getattr(import_module(module), attribute)

        return look_up

    for name, names in module_imports.items():
        full_name = package if name == package else f"{package}.{name}"
        vars(sys.modules.setdefault(full_name, ModuleType(full_name)))["__getattr__"] = forwarding(
            names
        )


def safe_load(stream: Any) -> Any:
    return import_module("yaml").safe_load(stream)


def safe_load_all(stream: Any) -> Any:
    return import_module("yaml").safe_load_all(stream)


def dump(data: Any, **options: Any) -> Any:
    return import_module("yaml").safe_dump(data, **options)


def remove_escape_codes(text: str) -> str:
    return re.sub(r"\x1b[@-_][0-?]*[ -/]*[@-~]", "", text)


def get_kerberos_principal(principal: str | None) -> str:
    if principal:
        return principal
    return str(conf.get("kerberos", "principal")).replace("_HOST", socket.getfqdn())


def get_host_ip_address() -> str:
    return socket.gethostbyname(socket.getfqdn())


def list_py_file_paths(directory: str | os.PathLike[str]) -> list[str]:
    return [str(file) for file, _ in dag_files(Path(directory))]


def mkdirs(path: str, mode: int) -> None:
    os.makedirs(path, mode, exist_ok=True)


class Singleton(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if "_only" not in vars(cls):
            cls._only = super().__call__(*args, **kwargs)
        return cls._only


class timeout:
    """Only the main thread gets signals, so a block is never interrupted. A late one fails."""

    def __init__(self, seconds: float = 1, error_message: str = "Timeout") -> None:
        self.seconds, self.error_message = seconds, error_message

    def __enter__(self) -> None:
        self._start = time.monotonic()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        is_late = 0 < self.seconds < time.monotonic() - self._start
        if is_late and (kind is None or issubclass(kind, Exception)):
            raise AirflowTaskTimeout(self.error_message)

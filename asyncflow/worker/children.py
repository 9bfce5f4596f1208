"""The processes that a task starts with `multiprocessing`, which call through its worker."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Client, Listener
from types import ModuleType
from typing import Any

from asyncflow.core.errors import AsyncflowError
from asyncflow.core.wording import describe

ADDRESS_VARIABLE = "ASYNCFLOW_WORKER"
FOR_CHILDREN = "vault.", "remote.add_secrets", "remote.payload"
"""The prefixes of the calls that a child may make."""
_address: list[str] = []


def serve_children(address: str, call: Callable[..., Any]) -> None:
    """The address is in a folder that only this user can enter."""

    def serve(listener: Listener) -> None:
        while True:
            with suppress(OSError, EOFError), listener.accept() as child:
                path, args = child.recv()
                try:
                    child.send((call(path, *args), None))
                except BaseException as error:
                    child.send((None, describe(error)))

    _address.append(address)
    with suppress(OSError):  # Its path is too long, so their calls will fail.
        listener = Listener(address, "AF_UNIX", backlog=128)
        threading.Thread(target=serve, args=(listener,), daemon=True).start()


def ask_worker(path: str, *args: Any) -> Any:
    try:
        with Client(_address[-1], "AF_UNIX") as worker:
            worker.send((path, args))
            value, problem = worker.recv()
    except (OSError, EOFError) as error:
        problem = describe(error)
    if problem:
        raise AsyncflowError(f"This process cannot reach its task's engine: {problem}")
    return value


def join_worker() -> None:
    """Set up a spawned child, which inherits nothing from the worker but its environment."""
    from asyncflow.runtime.secrets.registry import registry
    from asyncflow.runtime.vault import outside_tasks, serve_threads
    from asyncflow.worker.calls import RemoteVault

    _address.append(os.environ.get(ADDRESS_VARIABLE, ""))
    outside_tasks.set(vault := RemoteVault(ask_worker))
    serve_threads(__name__, vault)
    registry.on_added = lambda group: ask_worker("remote.add_secrets", [group])
    sys.meta_path.insert(0, _FileFinder())


class _FileFinder:
    """Finds the task's DAG file and Airflow's modules, when the child first imports them."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name == "airflow" and ask_worker("remote.payload").answers_airflow:
            from asyncflow.compat import finder

            finder.install()
            return finder.find_spec(name)
        return ModuleSpec(name, self) if name.startswith("dag_file_") else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        from asyncflow.compat.loader import load_again
        from asyncflow.runtime.capture import muted
        from asyncflow.worker.calls import RemoteVault

        with muted():
            load_again(ask_worker("remote.payload").file, RemoteVault(ask_worker), is_alone=True)
        return sys.modules[spec.name]

    def exec_module(self, module: ModuleType) -> None:
        """It has been run already."""

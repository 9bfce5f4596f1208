"""The operators that call a function in another Python, and those behind their decorators."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote

from asyncflow.core.errors import AirflowSkipException, ArgumentError, AsyncflowError
from asyncflow.core.wording import listing
from asyncflow.graph.arguments import as_list, exit_codes
from asyncflow.graph.placeholders import Placeholder
from asyncflow.operators.base import by_dialect
from asyncflow.operators.decorators import DecoratedOperator
from asyncflow.operators.isolated import exchange
from asyncflow.operators.isolated.commands import run_logged, scratch_folder
from asyncflow.operators.isolated.environments import Environment
from asyncflow.operators.python import BranchPythonOperator, PythonOperator
from asyncflow.runtime.calls import block_on, to_thread, without_blocking
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.context import Context
from asyncflow.runtime.environment import environment
from asyncflow.runtime.process import how_it_ended
from asyncflow.runtime.variables import Variable

_LIVE_KEYS = frozenset(
    {"conf", "conn", "dag", "macros", "task", "task_instance", "ti", "var"}
    | {"inlet_events", "outlet_events", "triggering_asset_events", "triggering_dataset_events"}
    | {"asset_state_store", "task_state_store"}
)
"""Context keys whose values work only beside the engine."""
_ON_REQUEST = frozenset({"inlets", "outlets", "input"})
"""Keys whose classes the other Python may lack. They are sent only if named as parameters."""
_RUN_FACTS = ("dag_id", "run_id", "conf", "logical_date", "start_date")
_CACHE_KEY_VARIABLES = (
    "python_virtualenv_operator_cache_key",
    "PythonVirtualenvOperator.cache_key",
)


class CallsOtherPython(PythonOperator):
    """Sends the function's source and arguments to a subprocess. Only those reach it."""

    uses_subprocess = True

    def __init__(
        self,
        *,
        python_callable: Callable[..., Any],
        serializer: str | None = None,
        use_dill: bool = False,
        string_args: Iterable[Any] | None = None,
        expect_airflow: bool = True,
        skip_on_exit_code: int | Container[int] | None = None,
        env_vars: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        **kwargs: Any,
    ) -> None:
        if (
            not inspect.isfunction(python_callable)
            or python_callable.__name__ == "<lambda>"
            or inspect.isgeneratorfunction(python_callable)
        ):
            raise ArgumentError(
                "Another Python can call only a function that is made with `def` and does not "
                f"yield, not {python_callable!r}."
            )
        if use_dill and serializer:
            raise ArgumentError("Give `serializer` or `use_dill`, not both.")
        self.serializer = serializer or ("dill" if use_dill else "pickle")
        if self.serializer not in exchange.SERIALIZERS:
            raise ArgumentError(
                f"`serializer` is one of {listing(exchange.SERIALIZERS)}, not {serializer!r}."
            )
        super().__init__(python_callable=python_callable, **kwargs)
        self.string_args = list(string_args or ())
        self.expect_airflow = expect_airflow
        self.skip_on_exit_code = exit_codes(skip_on_exit_code)
        self.env_vars = env_vars
        self.inherit_env = inherit_env
        with suppress(AsyncflowError):  # Read now, as a deploy may change the file under a run.
            exchange.source_of(python_callable)

    async def interpreter(self, scratch: Path) -> Path:
        raise NotImplementedError

    @property
    def is_async(self) -> bool:
        return type(self).execute_callable is CallsOtherPython.execute_callable

    def execute_callable(self) -> Any:
        return block_on(self._call_there(self.op_kwargs))

    async def aexecute(self, context: Context) -> Any:
        return await self._call_there(await without_blocking(self.determine_kwargs, context))

    def determine_kwargs(self, context: Mapping[str, Any]) -> dict[str, Any]:
        signature = self._signature
        wanted = context if signature.takes_any_keyword else signature.named
        sent = {
            name: context[name]
            for name in wanted
            if name in context
            and name not in _LIVE_KEYS
            and (name in signature.named or name not in _ON_REQUEST)
        }
        if run := sent.get("dag_run"):
            sent["dag_run"] = SimpleNamespace(**{name: getattr(run, name) for name in _RUN_FACTS})
        keywords = super().determine_kwargs(sent)
        given = {*signature.positional[: len(self.op_args)], *keywords}
        for name in _LIVE_KEYS.intersection(signature.named) - given:
            if signature.original.parameters[name].default is inspect.Parameter.empty:
                raise AsyncflowError(
                    f"`{name}` cannot be sent to another Python. Pass what the function needs of "
                    "it as an argument."
                )
        return keywords

    async def _call_there(self, keywords: Mapping[str, Any]) -> Any:
        async with scratch_folder() as folder:
            write = partial(
                exchange.write_call,
                folder,
                self.python_callable,
                self.op_args,
                keywords,
                serializer=self.serializer,
                string_args=self.string_args,
                expect_airflow=self.expect_airflow,
            )
            script = await to_thread(write)
            python = await self.interpreter(folder)
            env = environment() if self.inherit_env else {}
            env |= {name: str(value) for name, value in (self.env_vars or {}).items()}
            code, _ = await run_logged([python, "-u", script, folder], env)
            if code in self.skip_on_exit_code:
                raise AirflowSkipException(f"the function's process {how_it_ended(code)}")
            if code and (error := await to_thread(partial(exchange.read_error, folder))):
                raise AsyncflowError(f"`{self.python_callable.__name__}` failed with {error}")
            if code:
                raise AsyncflowError(f"The function's process {how_it_ended(code)}.")
            return await to_thread(partial(exchange.read_result, folder, self.serializer))


def _listed(value: Any) -> Any:
    if value is None or isinstance(value, Placeholder):
        return value
    return [value] if isinstance(value, str) else list(value)


def _index_url(conn_id: str) -> str:
    connection = Connection.get(conn_id)
    scheme, separator, rest = (connection.host or "").partition("://")
    if not separator:
        raise AsyncflowError(f"The host of the Connection `{conn_id}` must be an index's URL.")
    parts = (quote(part, safe="") for part in (connection.login, connection.password) if part)
    return f"{scheme}://{':'.join(parts)}@{rest}" if connection.login else f"{scheme}://{rest}"


class PythonVirtualenvOperator(CallsOtherPython):
    """Calls the function in a virtual environment that has `requirements` installed."""

    template_fields: Sequence[str] = by_dialect(
        (
            *PythonOperator.template_fields,
            "requirements",
            "index_urls",
            "index_urls_from_connection_ids",
            "venv_cache_path",
        )
    )
    template_ext: Sequence[str] = (".txt",)

    def __init__(
        self,
        *,
        requirements: Iterable[str] | str | None = None,
        python_version: str | None = None,
        system_site_packages: bool = True,
        pip_install_options: Iterable[str] | None = None,
        index_urls: Iterable[str] | str | None = None,
        index_urls_from_connection_ids: Iterable[str] | str | None = None,
        venv_cache_path: str | os.PathLike[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if isinstance(python_version, float) and python_version == 3.1:
            raise ArgumentError('`python_version` is text: as a number, 3.10 is 3.1. Write "3.10".')
        self.requirements = _listed(requirements) or []
        self.python_version = None if python_version is None else str(python_version)
        self.system_site_packages = system_site_packages
        self.pip_install_options = _listed(pip_install_options)
        self.index_urls = _listed(index_urls)
        self.index_urls_from_connection_ids = _listed(index_urls_from_connection_ids)
        self.venv_cache_path = venv_cache_path

    async def interpreter(self, scratch: Path) -> Path:
        # A template that renders as a native object may give a list for one entry.
        entries = (str(each) for entry in as_list(self.requirements) for each in as_list(entry))
        requirements = sorted(filter(str.strip, entries))
        if self.serializer != "pickle" and not self.system_site_packages:
            requirements.append(self.serializer)
        urls = _listed(self.index_urls)
        if conn_ids := _listed(self.index_urls_from_connection_ids):
            urls = [*(urls or ()), *map(_index_url, conn_ids)]
        wanted = Environment(
            requirements,
            self.python_version,
            self.system_site_packages,
            self.pip_install_options or [],
            urls,
        )
        if not self.venv_cache_path:
            return await wanted.build(scratch / "venv", scratch)
        key = "".join(str(Variable.get(name, "")) for name in _CACHE_KEY_VARIABLES)
        return await wanted.build_once(Path(self.venv_cache_path), key, scratch)


class ExternalPythonOperator(CallsOtherPython):
    """Calls the function with the interpreter at `python`."""

    template_fields: Sequence[str] = (*PythonOperator.template_fields, "python")

    def __init__(
        self, *, python: str | os.PathLike[str], expect_pendulum: bool = False, **kwargs: Any
    ) -> None:
        if not python:
            raise ArgumentError("`python` must be the path of a Python interpreter.")
        super().__init__(**kwargs)
        self.python = python
        self.expect_pendulum = expect_pendulum

    async def interpreter(self, scratch: Path) -> Path:
        python = Path(self.python)
        if not (python.is_absolute() and python.is_file()):
            raise AsyncflowError(
                f"`python` must be the absolute path of an interpreter, and {python} is not."
            )
        return python


class BranchPythonVirtualenvOperator(BranchPythonOperator, PythonVirtualenvOperator):
    """Follows the tasks whose ids the function returns from its virtual environment."""


class BranchExternalPythonOperator(BranchPythonOperator, ExternalPythonOperator):
    """Follows the tasks whose ids the function returns from the other interpreter."""


class _PythonVirtualenvDecoratedOperator(DecoratedOperator, PythonVirtualenvOperator):
    custom_operator_name = "@task.virtualenv"


class _PythonExternalDecoratedOperator(DecoratedOperator, ExternalPythonOperator):
    custom_operator_name = "@task.external_python"


class _BranchPythonVirtualenvDecoratedOperator(DecoratedOperator, BranchPythonVirtualenvOperator):
    custom_operator_name = "@task.branch_virtualenv"


class _BranchExternalPythonDecoratedOperator(DecoratedOperator, BranchExternalPythonOperator):
    custom_operator_name = "@task.branch_external_python"

"""A DAG's Jinja environments, and its templates, each compiled once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import jinja2
from jinja2.nativetypes import NativeEnvironment
from jinja2.sandbox import SandboxedEnvironment, is_internal_attribute

from asyncflow.core import dates
from asyncflow.core.blocking import may_block, may_wait
from asyncflow.graph.arguments import as_list
from asyncflow.graph.shell_text import shell_code

if TYPE_CHECKING:
    from asyncflow.graph.dag import DAG


class _FileLoader(jinja2.FileSystemLoader):
    def get_source(self, environment: jinja2.Environment, template: str) -> Any:
        may_block()
        return super().get_source(environment, template)


class _Sandbox(SandboxedEnvironment):
    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Airflow lets templates read `_private` names, though not Python's internals."""
        return not is_internal_attribute(obj, attr)


class _NativeSandbox(_Sandbox, NativeEnvironment):
    pass


def _date_filter(format: Callable[[datetime], str]) -> Callable[[datetime | None], str | None]:
    return lambda moment: None if moment is None else format(moment)


class Templates:
    def __init__(self, dag: DAG | None) -> None:
        self._dag = dag
        self.environment = lru_cache(self._create_environment)
        self._compile = lru_cache(maxsize=4096)(self._compile_text)

    def _create_environment(self, native: bool) -> jinja2.Environment:
        dag = self._dag
        options: dict[str, Any] = {
            "undefined": jinja2.StrictUndefined,
            "extensions": ["jinja2.ext.do"],
        }
        if dag:
            folders = [dag.folder, *as_list(dag.template_searchpath)]
            options["loader"] = _FileLoader(folders, encoding="utf-8-sig")
            options["undefined"] = dag.template_undefined or jinja2.StrictUndefined
            options |= dag.jinja_environment_kwargs or {}
        environment = (_NativeSandbox if native else _Sandbox)(**options)
        environment.filters |= {name: _date_filter(f) for name, f in dates.FORMATS.items()}
        environment.filters["shell_code"] = shell_code
        if dag:
            environment.globals.update(dag.user_defined_macros or {})
            environment.filters.update(dag.user_defined_filters or {})
        return environment

    def _compile_text(self, text: str, native: bool) -> jinja2.Template:
        return self.environment(native).from_string(text)

    def render(
        self,
        text: str,
        context: Mapping[str, Any],
        *,
        native: bool,
        is_file: bool,
        given: jinja2.Environment | None = None,
    ) -> Any:
        """An environment may be `given` in place of the DAG's."""
        dag = self._dag
        if dag and dag.makes_own_jinja:
            given = given or dag.get_template_env()
        elif dag and given and given is dag.get_template_env():  # Providers pass ours on.
            given = None
        if given or (dag and (dag.user_defined_macros or dag.user_defined_filters)):
            may_wait()
        environment = given or self.environment(native)
        if is_file:
            template = environment.get_template(text)
        else:
            template = given.from_string(text) if given else self._compile(text, native)
        # Template.render would copy the context, and so work out every key in it.
        names: Any = ChainMap(context, template.globals)  # type: ignore[arg-type]
        result: Any = environment.concat(
            template.root_render_func(template.new_context(names, True))
        )
        return str(result) if isinstance(result, jinja2.Undefined) else result


WITHOUT_DAG = Templates(None)

"""Rendering templated fields: Jinja in strings, and placeholders, at any depth."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from asyncflow.core.blocking import may_wait
from asyncflow.core.errors import AsyncflowError, TemplateError
from asyncflow.core.values import ATOMS, rebuild_tuple
from asyncflow.core.wording import describe
from asyncflow.graph.expansion import MappedArgument
from asyncflow.graph.outputs import XComArg
from asyncflow.graph.params import NOTSET
from asyncflow.graph.placeholders import Placeholder, nested_template_fields
from asyncflow.graph.task import Task
from asyncflow.runtime.log import abbreviated
from asyncflow.runtime.secrets import mask

_LONGEST_SHOWN = 4096
_NO_TEXT = ATOMS - {str}
# Jinja also drops one final newline and turns CRLF into LF.
_MARK = re.compile("{[{%#]|\r")


def _is_native(task: Task) -> bool:
    if task.render_template_as_native_obj is not None:
        return task.render_template_as_native_obj
    return task.has_dag() and task.dag.render_template_as_native_obj


def _is_template(text: str, task: Task) -> bool:
    return (
        _MARK.search(text) is not None
        or text.endswith(("\n", *task.template_ext))
        or _is_native(task)
        or (task.has_dag() and bool(task.dag.jinja_environment_kwargs or task.dag.makes_own_jinja))
    )


def is_constant(value: Any, task: Task) -> bool:
    """Whether rendering leaves `value` as it is, and a task that is given it cannot change it."""
    if isinstance(value, str):
        return not _is_template(value, task)
    if type(value) is tuple:
        return _NO_TEXT.issuperset(map(type, value)) or all(is_constant(v, task) for v in value)
    return type(value) in ATOMS


def file_text(value: Any, task: Task) -> Any:
    """The text of the template file that a field names, or of those that it lists."""
    if type(value) is list:
        return [file_text(each, task) if isinstance(each, str) else each for each in value]
    if isinstance(value, str) and value.endswith(tuple(task.template_ext)):
        with suppress(OSError, UnicodeDecodeError):  # Rendering it will say so.
            environment = task.dag.get_template_env()
            return environment.loader.get_source(environment, value)[0]
    return value


class Renderer:
    """With `templates` off, it fills in placeholders and takes strings as they are."""

    def __init__(
        self,
        task: Task,
        context: Mapping[str, Any],
        *,
        templates: bool = True,
        as_text: bool = False,
        jinja_env: Any = None,
    ) -> None:
        self._task = task
        self._context = context
        self._templates = templates
        self._inert = _NO_TEXT if templates else ATOMS
        self._as_text = as_text
        self._jinja_env = jinja_env
        self._ancestors: tuple[int, ...] = ()

    def is_constant(self, value: Any) -> bool:
        return type(value) in self._inert or is_constant(value, self._task)

    def _render_part(self, value: Any) -> Any:
        """An operator's own `render_template` gets each field, and each part of one."""
        task: Any = self._task
        if self._templates and task.has_own_rendering and id(value) not in task._verbatim:
            return task.render_template(value, self._context, self._jinja_env, set())
        return self.render(value)

    def render_fields(self, owner: Any, fields: Iterable[str]) -> None:
        for name in fields:
            value = getattr(owner, name, NOTSET)
            if value is None or (type(value) is tuple and not value):
                continue
            if value is NOTSET and not hasattr(owner, name):
                raise TemplateError(
                    f"`{name}` is in the template_fields of {type(owner).__name__}, which has no "
                    "such attribute."
                )
            setattr(owner, name, self.render_field(value))

    def render_field(self, value: Any) -> Any:
        task = self._task
        if not (callable(value) and task.dag_dialect.callable_fields_are_called):
            return self._render_part(value)
        may_wait()
        return value(
            context=self._context, jinja_env=self._jinja_env or task.dag.get_template_env()
        )

    def render(self, value: Any) -> Any:
        kind = type(value)
        if kind in self._inert or id(value) in self._task._verbatim:
            return value
        if kind is XComArg:
            return value.resolve(self._context)
        if (kind is list or kind is dict) and self._inert.issuperset(
            map(type, value.values() if kind is dict else value)
        ):
            return value.copy()
        if isinstance(value, str):
            is_template = self._templates and (self._jinja_env or _is_template(value, self._task))
            return self._render_text(value) if is_template else value
        if isinstance(value, MappedArgument):
            return value.resolve(self._context, self.render)
        if isinstance(value, Placeholder):
            return value.resolve(self._context)
        if id(value) in self._ancestors:
            return value
        outer = self._ancestors
        self._ancestors += (id(value),)
        try:
            return self._render_parts(value)
        finally:
            self._ancestors = outer

    def _render_parts(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self._render_part(item) for key, item in value.items()}
        if isinstance(value, tuple):
            return rebuild_tuple(value, self._render_part)
        if isinstance(value, list):
            return [self._render_part(item) for item in value]
        if isinstance(value, set):
            return {self._render_part(item) for item in value}
        if isinstance(value, dict):
            rendered = copy.copy(value)  # A defaultdict stays one.
            for key, item in value.items():
                rendered[key] = self._render_part(item)
            return rendered
        if (fields := nested_template_fields(value)) and not isinstance(value, Task):
            value = copy.copy(value)
            self.render_fields(value, fields)
        elif hasattr(value, "openapi_types"):  # Kubernetes's objects, whose operator knows theirs.
            value = copy.copy(value)
            self._task._render_nested_template_fields(value, self._context, None, set())  # type: ignore[attr-defined]
        return value

    def _render_text(self, text: str) -> Any:
        import jinja2

        from asyncflow.graph.jinja import WITHOUT_DAG

        task = self._task
        templates = task.dag.templates if task.has_dag() else WITHOUT_DAG
        is_file = text.endswith(tuple(task.template_ext))
        native = _is_native(task) and not self._as_text
        try:
            return templates.render(
                text, self._context, native=native, is_file=is_file, given=self._jinja_env
            )
        except (jinja2.TemplateError, UnicodeDecodeError) as error:
            line = f", line {error.lineno}" if isinstance(error, jinja2.TemplateSyntaxError) else ""
            message = f"{error} (in the template {_excerpt(text)}{line})"
            if isinstance(error, jinja2.TemplateNotFound):
                message = (
                    f"There is no template file {error.name!r} beside the DAG or on its "
                    "template_searchpath. If this is no file name, end it with a space."
                )
            if task.dag_dialect.is_airflow and isinstance(error, jinja2.TemplateError):
                raise _with_message(error, message) from None
            raise TemplateError(message) from None
        except AsyncflowError:
            raise
        except Exception as error:
            raise TemplateError(f"{describe(error)} (in the template {_excerpt(text)})") from error


def _with_message(error: Any, message: str) -> Exception:
    """One of Jinja's class, by which an Airflow DAG's callbacks tell it from a task's own."""
    import jinja2

    if isinstance(error, jinja2.TemplateNotFound):
        return jinja2.TemplateNotFound(error.name, message)
    if isinstance(error, jinja2.TemplateSyntaxError):
        located = jinja2.TemplateSyntaxError(message, error.lineno)
        located.translated = True  # Or its text would repeat the line.
        return located
    kind: type[Exception] = type(error)
    return kind(message)


def shown_values(values: Mapping[str, Any], secrets: Iterable[str] = ()) -> dict[str, str]:
    """Templated fields as text for people, without secrets and without the empty ones."""
    return {
        name: (mask if isinstance(value, str) else abbreviated)(value, secrets)[:_LONGEST_SHOWN]
        for name, value in values.items()
        if value is not None and not (type(value) in (tuple, list, dict) and not value)
    }


def templated_values(task: Task) -> dict[str, Any]:
    return {name: getattr(task, name, None) for name in task.template_fields}


def _excerpt(text: str) -> str:
    return repr(text if len(text) <= 120 else text[:117] + "...")

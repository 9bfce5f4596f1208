"""What providers and projects build their own `@task` decorators from."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from asyncflow.graph.task import group_for
from asyncflow.operators import decorators


class DecoratedOperator(decorators.DecoratedOperator):
    template_fields: Sequence[str] = ("op_args", "op_kwargs")
    template_fields_renderers = {"op_args": "py", "op_kwargs": "py"}
    custom_operator_name = "@task"

    def __init__(
        self, *, kwargs_to_upstream: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{**(kwargs_to_upstream or {}), **kwargs})

    def get_python_source(self) -> str:
        source = textwrap.dedent(inspect.getsource(self.python_callable))
        return remove_task_decorator(source, self.custom_operator_name)


def remove_task_decorator(python_source: str, task_decorator_name: str) -> str:
    module = ast.parse(python_source)
    ours = (task_decorator_name.lstrip("@"), "setup", "teardown", "task.skip_if", "task.run_if")
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            node.decorator_list = [
                each
                for each in node.decorator_list
                if ast.unparse(each).partition("(")[0] not in ours
            ]
    return ast.unparse(module) + "\n"


_SCRIPT = """\
from __future__ import annotations
import sys
import {pickling_library} as serializer

{python_callable_source}

with open(sys.argv[1], "rb") as file:
    given = serializer.loads(data) if (data := file.read()) else {{"args": [], "kwargs": {{}}}}
result = {python_callable}(*given["args"], **given["kwargs"])
with open(sys.argv[2], "wb") as file:
    if result is not None:
        serializer.dump(result, file)
"""


def write_python_script(jinja_context: Mapping[str, Any], filename: str, **ignored: Any) -> None:
    """For `@task.docker`. The script is given the paths of its arguments and of its result."""
    Path(filename).write_text(_SCRIPT.format_map(jinja_context), "utf-8")


def task_decorator_factory(
    python_callable: Callable[..., Any] | None = None,
    *,
    decorated_operator_class: type,
    **options: Any,
) -> Any:
    decorate = decorators.TaskDecorator(decorated_operator_class, **options)
    return decorate(python_callable) if python_callable else decorate


def get_unique_task_id(task_id: str, dag: Any = None, task_group: Any = None) -> str:
    group = group_for({"dag": dag, "task_group": task_group})
    return group.dag.ids.unused(group.id_prefix, task_id) if group else task_id

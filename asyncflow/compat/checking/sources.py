"""Findings in a module's text, so also in the functions that only a task would call."""

import ast
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from asyncflow.compat import policies
from asyncflow.compat.checking.findings import Finding
from asyncflow.compat.loader import load_problem
from asyncflow.compat.providers import PREFIX, installed, provider_of
from asyncflow.compat.standins import absent, database, plugins, services, silent
from asyncflow.core.errors import AsyncflowError, Location

_DATABASE = (
    "`{}` is of Airflow's database, which asyncflow does not have: a query fails. Use DagRun.find, "
    "dag_run.get_task_instances, xcom_pull, Variable, BaseHook.get_connection or asyncflow.Store."
)
_OF_TASKS = {
    "weight_rule": "is the rule's name, where Airflow 2 has a strategy object",
    "is_async": "is true for the built-in operators that wait on the event loop",
    **dict.fromkeys(
        ("extra_links", "operator_extra_link_dict", "operator_extra_links", "start_trigger_args"),
        "is empty for built-in operators",
    ),
}
_OTHER_VALUES = {
    "task": _OF_TASKS,
    "operator": _OF_TASKS,
    "timetable": {
        "description": "is empty, unless you give one",
        "can_be_scheduled": "is false for a schedule of assets alone",
    },
}
"""By a variable's usual name, the attributes whose value may not be Airflow's."""


def findings_in_source(file: Path) -> Iterator[Finding]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, OSError, RecursionError):
        return  # If a DAG file needs it, loading that says why.
    for node, is_optional in _walk(tree):
        at = Location(str(file), getattr(node, "lineno", None))
        match node:
            case ast.Import(names) if not is_optional:
                for alias in names:
                    yield from _of_import(alias.name, None, at)
            case ast.ImportFrom(str(module), names, 0) if not is_optional:
                for alias in names:
                    yield from _of_import(module, None if alias.name == "*" else alias.name, at)
            case ast.Attribute(value, member, ast.Load()) if not is_optional:
                if problem := absent.problem_with(_last_name(value), member):
                    yield Finding("unsupported", at, problem)
                elif how := _OTHER_VALUES.get(_last_name(value), {}).get(member):
                    yield Finding("differs", at, f"Here `{member}` {how}.")
            case ast.FunctionDef(name) if name in policies.UNSUPPORTED:
                if file.stem == "airflow_local_settings":
                    yield Finding("unsupported", at, f"The policy `{name}` is never applied.")


def _last_name(node: ast.expr) -> str:
    """`ti`, for `ti`, `self.ti`, `context["ti"]` and `context.get("ti")`."""
    match node:
        case (
            ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name)))
        ):
            return name
        case ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(name))]):
            return name
    return ""


def _dotted(node: ast.expr) -> str:
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts.insert(0, node.attr)
        node = node.value
    return ".".join([getattr(node, "id", "?"), *parts])


def _walk(tree: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """Each node, and whether a failure there is foreseen, or is in code that no load runs."""
    stack = [(tree, False)]
    while stack:
        yield (entry := stack.pop())
        node, is_optional = entry
        if isinstance(node, ast.Try):
            is_optional |= any(map(_catches_import_error, node.handlers))
        elif isinstance(node, ast.If):
            is_optional |= _dotted(node.test).endswith("TYPE_CHECKING")
            is_optional |= ast.unparse(node.test) == "__name__ == '__main__'"
        stack += [(child, is_optional) for child in ast.iter_child_nodes(node)][::-1]


def _catches_import_error(handler: ast.ExceptHandler) -> bool:
    """A handler that is not about an import, such as that around a task's body, does not count."""
    names = {getattr(each, "id", "") for each in ast.walk(handler.type)} if handler.type else set()
    falls_back = any(isinstance(each, ast.Import | ast.ImportFrom) for each in handler.body)
    return falls_back or bool(names & {"ImportError", "ModuleNotFoundError"})


def _of_import(module: str, name: str | None, at: Location) -> Iterator[Finding]:
    if module.partition(".")[0] != "airflow":
        return
    try:
        value = _imported(module, name)
    except Exception as error:
        absent = error.name if isinstance(error, ModuleNotFoundError) else None
        provider = provider_of(absent or "")
        if provider and PREFIX + provider not in installed():
            yield Finding("provider", at, f"It needs the provider `{provider}`.", provider)
        else:
            yield Finding("unsupported" if _is_our_gap(error) else "error", at, load_problem(error))
        return
    if value is plugins.hookimpl:
        yield Finding("unsupported", at, "Listeners are never called. Use `engine.events()`.")
    elif value is plugins.PriorityWeightStrategy:
        yield Finding("differs", at, "A task is weighed by its `priority_weight` alone.")
    elif value is silent.Stats:
        yield Finding("differs", at, "What `Stats` is given goes nowhere.")
    elif getattr(value, "__module__", None) == database.__name__:
        yield Finding("unsupported", at, _DATABASE.format(name))
    elif getattr(value, "__module__", None) == services.__name__:
        message = f"`{name}` is for Airflow's own services, so what is built on it is never used."
        yield Finding("unsupported", at, message)


def _is_our_gap(error: Exception) -> bool:
    """A provider also fails to import when a library that it needs is missing or broken."""
    if isinstance(error, ImportError):
        return (error.name or "").partition(".")[0] == "airflow"
    return isinstance(error, AttributeError | AsyncflowError)


def _imported(module: str, name: str | None) -> object:
    if name is None:
        return import_module(module)
    if provider_of(f"{module}.{name}") and not provider_of(module):
        return import_module(f"{module}.{name}")
    return getattr(__import__(module, fromlist=[name]), name)

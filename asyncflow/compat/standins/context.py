"""Airflow's helpers for handing a try's context to a function or a subprocess."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from datetime import datetime
from typing import Any

from asyncflow.compat.standins.dialects import AIRFLOW_2
from asyncflow.graph.arguments import as_list
from asyncflow.runtime.signatures import signature_of


def determine_kwargs(
    func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Those of `kwargs` that the function takes."""
    return signature_of(func).keywords(args, {}, kwargs, reserved=False)


def make_kwargs_callable(func: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: func(*args, **determine_kwargs(func, args, kwargs))


class KeywordParameters(dict[str, Any]):
    @classmethod
    def determine(
        cls, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> KeywordParameters:
        return cls(determine_kwargs(func, args, kwargs))

    def unpacking(self) -> Mapping[str, Any]:
        return self

    serializing = unpacking


def context_merge(context: MutableMapping[str, Any], *args: Any, **kwargs: Any) -> None:
    context.update(*args, **kwargs)


def context_to_airflow_vars(
    context: Mapping[str, Any], in_env_var_format: bool = False
) -> dict[str, str]:
    ti, task = context.get("task_instance") or context.get("ti"), context.get("task")
    run, dialect = context.get("dag_run"), getattr(task, "dag_dialect", None)
    is_airflow_2 = getattr(dialect, "name", None) == AIRFLOW_2.name
    date = getattr(run, "logical_date", None)
    facts = {
        "dag_id": getattr(ti, "dag_id", None),
        "task_id": getattr(ti, "task_id", None),
        "dag_run_id": getattr(run, "run_id", None) or context.get("run_id"),
        "try_number": getattr(ti, "try_number", None),
        "dag_owner": getattr(task, "owner", None),
        "dag_email": ",".join(map(str, as_list(getattr(task, "email", None)))),
        "execution_date" if is_airflow_2 else "logical_date": (
            date.isoformat() if isinstance(date, datetime) else context.get("ts")
        ),
    }
    form = "env_var_format" if in_env_var_format else "default"
    return {_name_of(name)[form]: str(value) for name, value in facts.items() if value}


def _name_of(fact: str) -> dict[str, str]:
    return {"default": f"airflow.ctx.{fact}", "env_var_format": f"AIRFLOW_CTX_{fact.upper()}"}


AIRFLOW_VAR_NAME_FORMAT_MAPPING = {
    f"AIRFLOW_CONTEXT_{fact.upper()}": _name_of(fact)
    for fact in (
        "dag_id",
        "task_id",
        "execution_date",
        "logical_date",
        "try_number",
        "dag_run_id",
        "dag_owner",
        "dag_email",
    )
}

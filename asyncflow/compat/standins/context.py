"""Airflow's helpers for handing a try's context to a function or a subprocess."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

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
    ti, task = context.get("ti"), context.get("task")
    facts = {
        "dag_id": ti and ti.dag_id,
        "task_id": ti and ti.task_id,
        "dag_run_id": context.get("run_id"),
        "try_number": ti and ti.try_number,
        "dag_owner": task and task.owner,
        "logical_date": context.get("ts"),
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
        "logical_date",
        "try_number",
        "dag_run_id",
        "dag_owner",
        "dag_email",
    )
}

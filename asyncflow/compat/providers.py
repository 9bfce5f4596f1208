"""Airflow's provider packages: which one a module is in, and what the installed ones offer."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from asyncflow.core.errors import AsyncflowError

PREFIX = "apache-airflow-providers-"
FAMILIES = {"apache", "atlassian", "cncf", "common", "dbt", "ibm", "microsoft"}
"""A provider in one of these has a name of two parts."""


def provider_of(module: str) -> str | None:
    """Such as `cncf-kubernetes`. The standard provider's modules are our own."""
    parts = module.split(".")
    if parts[:2] != ["airflow", "providers"] or parts[2:3] in ([], ["standard"]):
        return None
    if len(parts) == 3 and parts[2] in FAMILIES:
        return None
    return "-".join(parts[2 : 3 + (parts[2] in FAMILIES)]).replace("_", "-")


def advice_on(module: str) -> str:
    """For one that cannot be imported."""
    name = provider_of(module)
    if found := installed().get(f"{PREFIX}{name}"):
        return f"The provider `{name}` {found.version} has no `{module}`."
    return f"`{module}` is in a provider. Install it with: asyncflow providers install {name}"


class Provider(NamedTuple):
    version: str
    data: dict[str, Any]


@cache
def installed() -> dict[str, Provider]:
    from importlib.metadata import entry_points

    return {
        entry.dist.name.replace("_", "-"): Provider(entry.dist.version, entry.load()())
        for entry in entry_points(group="apache_airflow_provider")
        if entry.dist and not entry.module.startswith("airflow.providers.standard")
    }


def offered(kind: str) -> list[tuple[str, Any]]:
    """The entries under this key of each provider's description, each with that one's name."""
    return [
        (name, each) for name, found in installed().items() for each in found.data.get(kind, ())
    ]


def import_string(dotted_path: str) -> Any:
    module, _, name = dotted_path.rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (AttributeError, ValueError) as error:
        raise ImportError(f"There is no `{dotted_path}`: {error}") from None


class HookInfo(NamedTuple):
    hook_class_name: str
    package_name: str
    connection_type: str

    @property
    def connection_id_attribute_name(self) -> str:
        return str(import_string(self.hook_class_name).conn_name_attr)


class DialectInfo(NamedTuple):
    name: str
    dialect_class_name: str
    provider_name: str


class ProvidersManager:
    @property
    def providers(self) -> dict[str, Provider]:
        return installed()

    @property
    def hooks(self) -> dict[str, HookInfo]:
        return {
            each["connection-type"]: HookInfo(
                each["hook-class-name"], name, each["connection-type"]
            )
            for name, each in offered("connection-types")
        }

    @property
    def dialects(self) -> dict[str, DialectInfo]:
        return {
            each["dialect-type"]: DialectInfo(
                each["dialect-type"], each["dialect-class-name"], name
            )
            for name, each in offered("dialects")
        }

    @property
    def queue_class_names(self) -> list[str]:
        return [path for _, path in offered("queues")]

    def initialize_providers_queues(self) -> None:
        """They are read when they are asked for."""


def hook_for(conn_type: str | None, conn_id: str | None, hook_params: dict[str, Any]) -> Any:
    if (found := ProvidersManager().hooks.get(conn_type or "")) is None:
        raise AsyncflowError(
            f"No installed provider has a hook for the type `{conn_type}` of the Connection "
            f"`{conn_id}`. `asyncflow providers install NAME` adds one."
        )
    hook = import_string(found.hook_class_name)
    return hook(**{hook.conn_name_attr: conn_id}, **hook_params)


_WELL_KNOWN_DECORATORS = {
    "docker": "docker",
    "kubernetes": "cncf.kubernetes",
    "kubernetes_cmd": "cncf.kubernetes",
    "pyspark": "apache.spark",
    "sftp_sensor": "sftp",
    "snowpark": "snowflake",
    "sql": "common.sql",
}


def task_decorator(name: str) -> Any:
    """What stands behind `@task.NAME`, if a provider has it."""
    for _, each in offered("task-decorators"):
        if each["name"] == name:
            return import_string(each["class-name"])
    if provider := _WELL_KNOWN_DECORATORS.get(name):
        module = f"airflow.providers.{provider}.decorators"
        raise ModuleNotFoundError(advice_on(module), name=module)
    return None

"""Parts of Airflow's own services, on which providers and plugins build as they are imported.

Operators share modules with such code, so it has to load. Nothing ever calls it: `check` says so.
"""

from contextvars import ContextVar
from typing import Any

from asyncflow.compat.standins.unusable import unusable

_UNUSABLE = {
    "Use one of asyncflow's executors.": """BaseExecutor EventScheduler ExecuteCallback ExecuteTask
        ExecutorLoader TaskInstanceUuid WorkloadType""",
    "Tasks' logs are kept in the store.": """CustomTTYColoredFormatter ExternalLoggingMixin
        FileProcessorHandler FileTaskHandler JSONFormatter NonCachingFileHandler
        NonCachingRotatingFileHandler RedirectStdHandler TaskHandlerWithCustomFormatter
        TaskLogReader TimezoneAware""",
    "Put the DAG files in a folder.": "BaseDagBundle",
    "Tasks' state is kept in the store.": "AssetScope BaseStoreBackend TaskScope",
    "Use `mask_secret` or `redact`.": "SecretsMasker _secrets_masker",
    "It serves Airflow's web server.": """AirflowSecurityManagerV2 DagRunMessage
        FabAirflowSecurityManagerOverride FabAuthManager TIRunContext get_auth_manager
        get_cookie_path""",
    "It serves Airflow's command.": "DefaultHelpParser get_bagged_dag get_dag",
}
for _advice, _names in _UNUSABLE.items():
    globals().update({name: unusable(name, _advice, __name__) for name in _names.split()})


class Declared:
    """A view, a command or the like, which a module makes for Airflow to find."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(kwargs)

    def __class_getitem__(cls, item: object) -> type:
        return cls


def unchanged(function: object = None, /, *args: Any, **options: Any) -> Any:
    """A decorator, with or without arguments."""
    return function if callable(function) else unchanged


def get_attr_renderer() -> dict[str, Any]:
    """Older SQL operators look for their syntax here as they are defined, and have a fallback."""
    return {}


class Routes(Declared):
    exempt = get = post = staticmethod(unchanged)


class _Names(type):
    def __getattr__(cls, name: str) -> str:
        if not name.isupper():
            raise AttributeError(name)
        return name


class Access(metaclass=_Names):
    """The kinds of things to which a view may ask for access."""


ARGUMENT, csrf = Declared(), Routes()
AUTH_OID, AUTH_DB, AUTH_LDAP, AUTH_REMOTE_USER, AUTH_OAUTH = range(5)
AUTH_PREFIX, COOKIE_NAME, KUBERNETES_EXECUTOR = "/auth", "_token", "KubernetesExecutor"
ctx_indiv_trigger = ContextVar("asyncflow.ctx_indiv_trigger", default=False)

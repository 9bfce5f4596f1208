"""Registers Airflow's behaviour with the lower packages. `install` imports this."""

from asyncflow.compat import providers, secrets_backend
from asyncflow.compat.standins import absent, leniency, members, plugins  # noqa: F401
from asyncflow.core import states
from asyncflow.core.extensions import EXTENSIONS
from asyncflow.graph.task import ARGUMENT_ALIASES

ARGUMENT_ALIASES.update(provide_context=None, task_concurrency="max_active_tis_per_dag")
EXTENSIONS["macros"].append(plugins.macros_of)
EXTENSIONS["decorators"].append(providers.task_decorator)
EXTENSIONS["hooks"].append(providers.hook_for)
EXTENSIONS["variables"].append(secrets_backend.variable)
EXTENSIONS["connections"].append(secrets_backend.connection)
EXTENSIONS["options"].append(secrets_backend.setting)
for _state in leniency.UNREACHED_STATES:  # Not as members, which would need moves of their own.
    setattr(states.TaskInstanceState, _state.upper(), _state)

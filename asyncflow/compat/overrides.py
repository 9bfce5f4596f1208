"""Methods that Airflow's operators call and ours do not, so that overriding one does nothing."""

from __future__ import annotations

from asyncflow.core.errors import DefinitionError
from asyncflow.graph.dag import DAG

_NEVER_CALLED = {
    "ApprovalOperator": "skip",
    "BashOperator": "subprocess_hook",
    "BranchPythonOperator": "choose_branch",
    "ExternalPythonOperator": "get_python_source",
    "ExternalTaskSensor": "get_count",
    "HITLOperator": "validate_chosen_options validate_params_input",
    "PythonOperator": "aexecute_callable",
    "PythonVirtualenvOperator": "get_python_source",
    "ShortCircuitOperator": "skip",
}


def refuse_ignored_overrides(dag: DAG) -> None:
    classes = {getattr(task, "operator_class", object): task for task in reversed(dag.tasks)}
    for kind, task in classes.items():
        for base, name in _ignored_in(kind):
            raise DefinitionError(
                f"`{kind.__name__}` overrides `{name}`, which asyncflow's {base} never calls. "
                "Override `execute` instead.",
                dag.ids.locations.get(task.task_id),
            )


def _ignored_in(kind: type) -> list[tuple[str, str]]:
    ours = [each for each in kind.__mro__ if each.__module__.startswith("asyncflow.")]
    own = {n: v for each in kind.__mro__ if each not in ours for n, v in vars(each).items()}

    def is_called_by_own_code(name: str) -> bool:
        codes = (getattr(value, "__code__", None) for key, value in own.items() if key != name)
        return any(code and name in code.co_names for code in codes)

    return [
        (base.__name__, name)
        for base in ours
        for name in _NEVER_CALLED.get(base.__name__, "").split()
        if name in own and not is_called_by_own_code(name)
    ]

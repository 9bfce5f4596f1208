"""Airflow's own database, which is not there. Its names import, and fail only when used."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from asyncflow.core import signatures
from asyncflow.core.errors import AirflowFailException

_NAMES = """Base BaseJob DagCode DagModel DagPickle DagScheduleDatasetReference DagTag
    DatasetDagRunQueue DatasetEvent DatasetModel ExtendedJSON ImportError Job Log ParseImportError
    Pool RenderedTaskInstanceFields SerializedDagModel SlaMiss TaskFail TaskOutletDatasetReference
    TaskReschedule Trigger UtcDateTime delete_dag set_dag_run_state_to_failed
    set_dag_run_state_to_queued set_dag_run_state_to_running set_dag_run_state_to_success set_state
    with_row_locks AssetAliasModel AssetEvent AssetModel DatasetAliasModel SerializedBaseOperator
    SerializedDAG SerializedMappedOperator configure_orm create_scheduler_operator
    expand_alias_to_assets DatasetAliasEvent"""
"""Tables, column types and functions. Each becomes a class that fails when it is called."""


def refuse(what: str) -> NoReturn:
    raise AirflowFailException(
        f"{what} needs Airflow's database, which asyncflow does not have. In a task, use "
        "DagRun.find, dag_run.get_task_instances, xcom_pull, Variable or BaseHook.get_connection. "
        "Outside, use asyncflow.Store, or the commands runs, tasks, connections and pools."
    )


class Column:
    """It may be put in a list or an expression while a file loads."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(self._name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: self

    def _compare(self, other: object) -> Any:
        return self

    __lt__ = __le__ = __gt__ = __ge__ = __and__ = __or__ = _compare

    def __repr__(self) -> str:
        return self._name


class Table(type):
    def __getattr__(cls, name: str) -> Column:
        if name.startswith("_") or name == "template_fields":
            raise AttributeError(name)
        return Column(f"{cls.__name__}.{name}")


def _refusing(name: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(name)


globals().update({name: Table(name, (), {"__init__": _refusing(name)}) for name in _NAMES.split()})
clear_task_instances = _refusing("clear_task_instances")
merge_conn = _refusing("merge_conn")
engine = Column("settings.engine")


def set_up(*args: Any, **kwargs: Any) -> None:
    """Projects' tests prepare the database first, even those that never query it."""


class _Scoped(type):
    """In Airflow the class itself takes queries too."""

    def __getattr__(cls, name: str) -> Any:
        if name not in ("add", "delete", "execute", "merge", "query", "scalar", "scalars"):
            raise AttributeError(name)
        return _refusing(f"Session.{name}")


class Session(metaclass=_Scoped):
    """Opening and closing one is harmless, so code that only hands it on works."""

    def _pass(self, *args: object) -> None:
        pass

    close = commit = rollback = flush = __exit__ = _pass

    def __enter__(self) -> "Session":
        return self

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"session.{name}")


NEW_SESSION = None


@contextmanager
def create_session() -> Iterator[Session]:
    yield Session()


def provide_session(function: Callable[..., Any]) -> Callable[..., Any]:
    names = list(signatures.signature(function).parameters)

    @functools.wraps(function)
    def with_session(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("session") is None and "session" not in names[: len(args)]:
            kwargs["session"] = Session()
        return function(*args, **kwargs)

    return with_session

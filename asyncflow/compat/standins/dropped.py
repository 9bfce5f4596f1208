"""What providers have dropped, on top of what took its place."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from asyncflow.runtime.backend import current_try

_SQL_OPERATORS = {
    "JdbcOperator": ("jdbc_conn_id", "jdbc_default"),
    "MsSqlOperator": ("mssql_conn_id", "mssql_default"),
    "MySqlOperator": ("mysql_conn_id", "mysql_default"),
    "OracleOperator": ("oracle_conn_id", "oracle_default"),
    "PostgresOperator": ("postgres_conn_id", "postgres_default"),
    "RedshiftSQLOperator": ("redshift_conn_id", "redshift_default"),
    "SnowflakeOperator": ("snowflake_conn_id", "snowflake_default"),
    "SqliteOperator": ("sqlite_conn_id", "sqlite_default"),
    "TrinoOperator": ("trino_conn_id", "trino_default"),
    "VerticaOperator": ("vertica_conn_id", "vertica_default"),
}
_FOR_THE_HOOK = {
    "MsSqlOperator": {"database": "schema"},
    "MySqlOperator": {"database": "schema"},
    "PostgresOperator": {"runtime_parameters": "options"},
    "SnowflakeOperator": {
        name: name
        for name in (
            "warehouse",
            "database",
            "role",
            "schema",
            "authenticator",
            "session_parameters",
        )
    },
}


def _sql_operator(name: str) -> type:
    base: Any = import_module("airflow.providers.common.sql.operators.sql").SQLExecuteQueryOperator
    argument, default = _SQL_OPERATORS[name]
    for_the_hook = _FOR_THE_HOOK.get(name, {})

    def __init__(self: Any, **kwargs: Any) -> None:
        given = {key: kwargs.pop(key, self._defaults.get(key)) for key in (argument, *for_the_hook)}
        conn_id = given.pop(argument) or kwargs.get("conn_id") or default
        if settings := given.get("runtime_parameters"):
            given["runtime_parameters"] = " ".join(f"-c {k}={v}" for k, v in settings.items())
        params = {for_the_hook[key]: value for key, value in given.items() if value is not None}
        base.__init__(
            self,
            **kwargs
            | {"conn_id": conn_id, "hook_params": params | (kwargs.get("hook_params") or {})},
        )
        vars(self)[argument] = conn_id

    made: Any = type(name, (base,), {"__init__": __init__, "__module__": __name__})
    made.__init__.argument_names = [argument, *for_the_hook]
    return made  # type: ignore[no-any-return]


def _restore_pandas_methods(module: Any) -> None:
    def restore(old: str, new: str) -> None:
        if not hasattr(module.DbApiHook, old):
            setattr(module.DbApiHook, old, lambda self, *a, **k: getattr(self, new)(*a, **k))

    restore("get_pandas_df", "get_df")
    restore("get_pandas_df_by_chunks", "get_df_by_chunks")


class _UnlessTheDagExpectsPsycopg2:
    def __bool__(self) -> bool:
        backend = current_try.get()
        return not (backend and backend.run.dag.dialect.expects_psycopg2)


def _restore_psycopg2(module: Any) -> None:
    """The two drivers differ in their parameters, cursors and types."""
    if getattr(module, "USE_PSYCOPG3", False) and find_spec("psycopg2"):
        module.USE_PSYCOPG3 = _UnlessTheDagExpectsPsycopg2()


RESTORERS: dict[str, Callable[[Any], None]] = {
    "airflow.providers.common.sql.hooks.sql": _restore_pandas_methods,
    "airflow.providers.postgres.hooks.postgres": _restore_psycopg2,
}
"""Each is given its module, once that has been imported."""


def __getattr__(name: str) -> type:
    if name == "SimpleHttpOperator":
        base = import_module("airflow.providers.http.operators.http").HttpOperator
        made = type(name, (base,), {"__module__": __name__})
    elif name in _SQL_OPERATORS:
        made = _sql_operator(name)
    else:
        raise AttributeError(name)
    globals()[name] = made
    return made

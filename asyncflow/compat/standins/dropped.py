"""Classes that providers have dropped, on top of those that took their place."""

from importlib import import_module
from typing import Any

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

"""Having a store refuse the rows that hold a word, as a constraint or a limit might."""

import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

from asyncflow import Store

POISON = "poison"


def refuse(store, table, column, word=POISON):
    Store(store).close()
    name = f"no_{word.lower()}_in_{table}_{column}"
    if isinstance(store, Path):
        with closing(sqlite3.connect(store, isolation_level=None, timeout=30)) as db:
            for change in ("INSERT", "UPDATE"):
                db.execute(
                    f"CREATE TRIGGER {name}_{change} BEFORE {change} ON {table} "
                    f"WHEN instr(CAST(NEW.{column} AS BLOB), CAST('{word}' AS BLOB)) "
                    f"BEGIN SELECT RAISE(ABORT, '{name}'); END"
                )
        return
    is_text = column in ("text", "task_id", "run_id", "name", "key", "reason")
    with psycopg.connect(store, autocommit=True) as db:
        db.execute(
            f"ALTER TABLE asyncflow.{table} ADD CONSTRAINT {name} "
            f"CHECK (position('{word}'{'' if is_text else '::bytea'} IN {column}) = 0)"
        )

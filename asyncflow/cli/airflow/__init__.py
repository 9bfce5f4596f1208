"""The `airflow` command, for the scripts that call it. `verbs.py` has the table."""

from asyncflow.cli.airflow.parsing import main

__all__ = ["main"]

"""Running a DAG in a test: with chosen tasks replaced, and with no waiting."""

from asyncflow.testing.engine import FastEngine, run_dag

__all__ = ["FastEngine", "run_dag"]

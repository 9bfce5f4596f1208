"""Running a DAG in a test: with chosen tasks replaced, and with no waiting."""

from asyncflow.testing.engine import FastEngine, run_dag
from asyncflow.testing.speed import measure_speed

__all__ = ["FastEngine", "measure_speed", "run_dag"]

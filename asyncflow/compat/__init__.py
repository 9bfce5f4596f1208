"""Answers `airflow.*` imports, and loads DAG files. Only this package knows Airflow's paths."""

from asyncflow.compat.finder import install

__all__ = ["install"]

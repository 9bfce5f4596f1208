"""Compares asyncflow with real Airflow on Airflow's own examples: docs/airflow-examples.md."""

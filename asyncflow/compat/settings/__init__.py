"""Airflow's options: their defaults, and what becomes of each here."""

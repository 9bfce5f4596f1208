"""Airflow's REST API, `/api/v1` and `/api/v2`, as a layer over our own."""

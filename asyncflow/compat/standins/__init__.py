"""The objects behind those `airflow.*` names for which the lower packages have none."""

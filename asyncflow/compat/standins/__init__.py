"""What stands behind an `airflow.*` name where no class or function of the rooms below fits."""

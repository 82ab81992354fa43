"""The Airflow integration: the only package that imports Airflow."""

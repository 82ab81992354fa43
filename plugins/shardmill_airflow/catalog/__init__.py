"""The pages in Airflow's UI that list, show and compare releases."""

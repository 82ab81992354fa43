"""The Airflow installation that `shardmill run` and `shardmill up` start."""

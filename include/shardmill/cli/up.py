"""`shardmill up`."""

from pathlib import Path
from typing import Annotated

import typer

from shardmill.cli.options import require_pipeline


def start_ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The web UI's port, on 127.0.0.1.")] = 8080,
    home: Annotated[Path, typer.Option(help="Holds Airflow's database, logs and password.")] = Path(".airflow"),
    dags: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A directory of your own DAGs.")
    ] = None,
) -> None:
    """Run Airflow's web UI and scheduler on this machine, until Ctrl-C."""
    require_pipeline()
    from shardmill_airflow.local.ui import serve_ui

    serve_ui(home, port, dags)

"""`shardmill push`."""

from typing import Annotated

import typer

from shardmill.cli.options import ReleaseArgument


def push_to_hub(
    location: ReleaseArgument,
    destination: Annotated[str, typer.Argument(metavar="hf://datasets/ORG/NAME", help="Created if it is missing.")],
    public: Annotated[bool, typer.Option("--public", help="Let everyone read the repository.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Push a trial, replace another corpus, or make a private history public.")
    ] = False,
) -> None:
    """Upload a release to the Hugging Face Hub, privately by default. An interrupted upload resumes."""
    from shardmill.api.release import open_release
    from shardmill.release.hub.client import configure_client
    from shardmill.release.hub.push import push_release

    configure_client()
    print(push_release(open_release(location), destination, public, force))

"""`fedrec demo`."""

from typing import Annotated

from typer import Option


def demo(
    rounds: Annotated[int | None, Option(min=1, help="Fewer rounds end sooner.")] = None,
) -> None:
    """Train a small FedNRM on generated data through the real protocol. Downloads nothing."""
    from fedrec.cli.demo_run import run_demo

    run_demo(rounds)

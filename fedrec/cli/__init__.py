"""The commands. Each imports torch only once it needs it, so that mistakes are reported fast."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import secagg
from fedrec.cli import demo, evaluate, train
from fedrec.data import read_dataset
from fedrec.display import counts, err, out, print_metrics, progress_bars
from fedrec.errors import FedRecError
from fedrec.metrics import can_score
from fedrec.recipe import Recipe, parse_settings

app = typer.Typer(
    help="Train news recommenders while click histories stay on (simulated) devices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print locals, such as keys and clicks
)

app.command()(demo.demo)
app.command()(train.train)
app.command()(evaluate.evaluate)


def run() -> None:
    try:
        app(prog_name="fedrec")
    except (FedRecError, secagg.SecAggError, OSError) as error:
        err.print(f"error: {error}")
        sys.exit(1)

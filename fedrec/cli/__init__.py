"""The commands. Each imports torch only once it needs it, so that mistakes are reported fast."""

import sys

import typer

import secagg
from fedrec.cli import (
    audit,
    data,
    demo,
    device,
    evaluate,
    experiment,
    predict,
    publish,
    recommend,
    report,
    train,
)
from fedrec.cli.display import err
from fedrec.errors import FedRecError

app = typer.Typer(
    help="Train news recommenders while click histories stay on devices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can print locals, such as keys and clicks
)

app.command()(demo.demo)
app.command()(data.data)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(audit.audit)
app.command()(recommend.recommend)
app.command()(recommend.export)
app.command()(experiment.experiment)
app.command()(report.report)
app.command()(publish.publish)
app.add_typer(device.app, name="device")
app.command()(data.check_clicks)


def run() -> None:
    try:
        app(prog_name="fedrec")
    except (FedRecError, secagg.SecAggError, OSError) as error:
        err.print(f"error: {error}")
        sys.exit(1)

"""The server as a `ServerApp`. It reads the public folder, and writes a run."""

import logging
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrec.data.dataset import Dataset
from fedrec.errors import FedRecError
from fedrec.federation.server import Server
from fedrec.fitting import fit
from fedrec.flower.folders import Public, impressions_of
from fedrec.flower.link import FlowerLink
from fedrec.gradients import flatten_weights
from fedrec.model import build_model
from fedrec.training import ServerTrainer

_LOG = logging.getLogger("flwr")

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    # Flower chooses the working folder, so a relative path would surprise.
    source, folder = (Path(str(config[key])).expanduser() for key in ("public", "out"))
    if not (source.is_absolute() and folder.is_absolute()):
        raise FedRecError("the run config needs public and out, as absolute paths on the server")
    public = Public.read(source)

    def make_trainer() -> ServerTrainer:
        model = build_model(public.recipe, public.articles, progress=_log)
        terms = public.terms(len(flatten_weights(model.user)))
        link = FlowerLink(grid, public, terms, float(config["timeout"]))
        return ServerTrainer(Server(model, terms), link, _log)

    nothing = impressions_of([], public.articles, 0)
    no_clicks = Dataset(public.articles, list(map(str, public.roster)), nothing, nothing, nothing)
    run = fit(folder, no_clicks, public.recipe, resume=bool(config["resume"]), remote=make_trainer)
    last = run.manifest.checkpoints[-1]
    _LOG.info("Saved %d rounds, %d lost, in %s", last.round, last.lost, folder)


def _log(task: str, done: int, total: int) -> None:
    _LOG.info("%s: %d of %d", task, done, total)

"""The server as a `ServerApp`. It reads the public folder, and writes a run."""

import logging
import time
from functools import partial
from pathlib import Path

import numpy as np
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrec.data.dataset import Dataset
from fedrec.data.node_clicks import Clicks
from fedrec.errors import FedRecError
from fedrec.federation.forecast import forecast
from fedrec.federation.server import Server
from fedrec.federation.totals import StoredTotals
from fedrec.flower.folders import Public
from fedrec.flower.transport import FlowerTransport
from fedrec.model import build_model
from fedrec.model.vectors import ArticleTable, article_table
from fedrec.training.checkpointing import fit
from fedrec.training.federated import ServerTrainer
from fedrec.trends.carrying import Carry
from fedrec.trends.table import Trends

_LOG = logging.getLogger("flwr")
# The data's clock may be any time zone's, and none is further behind UTC than this.
_LATEST_ZONE = 12 * 3600

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    # Flower chooses the working folder, so a relative path would surprise.
    source, folder = (Path(str(config[key])).expanduser() for key in ("public", "out"))
    earlier = Path(str(given)).expanduser() if (given := config.get("start-from")) else None
    if not all(path.is_absolute() for path in (source, folder, earlier or folder)):
        raise FedRecError(
            "the run config needs public, out and any start-from as absolute paths on the server"
        )
    public = Public.read(source)
    ended = _ended(public, float(config.get("lag", _LATEST_ZONE)))
    nodes = _Nodes(grid, public, float(config["timeout"]), ended)
    resume = bool(config["resume"])
    run = fit(folder, nodes.data, public.recipe, resume=resume, start_from=earlier, remote=nodes)
    if (trends := run.manifest.trends) and (reports := trends.reports):
        _LOG.info("Trends from %d periods, %d sums lost", reports.periods, reports.lost)
    last = run.manifest.checkpoints[-1]
    for number, each in run.manifest.validation.items():
        _LOG.info("Validation of round %d: %s", number, each.metrics)
    _LOG.info("Saved %d rounds, %d lost, in %s", last.round, last.lost, folder)


def _ended(public: Public, lag: float) -> range:
    """A node answers once, so what it read after an early answer would never be counted."""
    if public.reporting is None:
        return range(0)
    periods, length = public.reporting.periods, public.recipe.trends.report_period
    ended = range(periods.start, min(periods.stop, int((time.time() - lag) // length)))
    if not ended:
        safe = np.datetime64(int((periods.start + 1) * length + lag), "s")
        raise FedRecError(f"the first reporting period has not ended; start after {safe} UTC")
    return ended


class _Nodes:
    def __init__(self, grid: Grid, public: Public, timeout: float, ended: range) -> None:
        self._ended = ended
        self._grid, self._public, self._timeout = grid, public, timeout
        self.fingerprint = public.fingerprint
        nothing = Clicks([]).for_training(public.articles, 0, next_click=False)
        readers = list(map(str, public.roster))
        # The article table is made from this, and so from no click.
        self.data = Dataset(
            public.articles, readers, nothing, nothing, nothing, vectors=public.vectors()
        )

    def trainer(
        self, table: ArticleTable | None, trends: Trends | None, totals: StoredTotals, carry: Carry
    ) -> ServerTrainer:
        public = self._public
        table = table or article_table(public.recipe, self.data)
        model = build_model(public.recipe, public.articles, progress=_log, table=table)
        model.trends = trends
        terms = public.terms_for(model.user)
        for line in forecast(terms):
            _LOG.info("%s", line)
        server, transport = Server(model, terms), FlowerTransport(self._grid, public, self._timeout)
        if public.stored.trends:
            server.until = public.stored.trends.training_end - 1
        trainer = ServerTrainer(server, transport, _log)
        reach = self._ended.stop * public.recipe.trends.report_period
        if terms.reporting and (trends is None or reach > carry.end):
            count = partial(server.count, transport, totals)
            trainer.reported = self._ended, server.update_trends(self._ended, count, carry, _log)
        return trainer


def _log(task: str, done: int, total: int) -> None:
    _LOG.info("%s: %d of %d", task, done, total)

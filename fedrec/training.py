"""The trainer: one loop for every model and privacy level."""

from collections.abc import Callable
from pathlib import Path

from fedrec.data.dataset import Dataset, Impressions
from fedrec.errors import FedRecError
from fedrec.evaluation import evaluate
from fedrec.federation.server import RoundReport, Server
from fedrec.federation.simulation import Fleet, SimulatedLink, Upload
from fedrec.metrics import Evaluation
from fedrec.model import build_model
from fedrec.recipe import Recipe
from fedrec.titles import Progress, no_progress


class Trainer:
    """Joins a server, which gets only the catalogue, to simulated devices, which get the clicks."""

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        *,
        cache: Path | None = None,
        progress: Progress = no_progress,
        tap: Callable[[Upload], None] | None = None,
    ) -> None:
        self.recipe = recipe
        self.progress = progress
        self.fleet = Fleet(data, recipe)
        self.link = SimulatedLink(self.fleet, tap)
        self.model = build_model(recipe, data.articles, cache, progress)
        self.server = Server(self.model, self.fleet.terms)
        self.rounds_done = 0
        self.rounds_lost = 0

    def step(self) -> RoundReport:
        report = self.server.run_round(self.rounds_done, self.link)
        self.rounds_done += 1
        self.rounds_lost += report.update is None
        return report

    def run(self, on_round: Callable[[RoundReport], None] | None = None) -> None:
        while self.rounds_done < self.server.rounds:
            report = self.step()
            self.progress("Training", self.rounds_done, self.server.rounds)
            if on_round:
                on_round(report)
        if self.rounds_done and self.rounds_lost == self.rounds_done:
            raise FedRecError(
                "no round gave an update: too many devices dropped out, or none has a click"
            )

    def evaluate(self, split: Impressions) -> Evaluation:
        return evaluate(self.model, self.recipe, split, self.fleet.personal())

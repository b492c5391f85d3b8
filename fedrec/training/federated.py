"""Federated training, for every model and privacy level."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fedrec.data.dataset import Dataset, Floats, Impressions
from fedrec.errors import RecipeError
from fedrec.evaluation.metrics import Evaluation
from fedrec.federation.report_terms import check_publication_times
from fedrec.federation.server import RoundReport, Server
from fedrec.federation.totals import StoredTotals
from fedrec.federation.transport import Aggregate, Request, Transport
from fedrec.model import build_model
from fedrec.model.vectors import ArticleTable, article_table
from fedrec.progress import Progress, no_progress
from fedrec.recipes import Recipe
from fedrec.runs.manifest import Cost
from fedrec.simulation.drawn_sums import Stage, simulate_reports
from fedrec.simulation.fleet import Fleet
from fedrec.simulation.transport import SimulatedTransport, Upload
from fedrec.training.loop import BaseTrainer
from fedrec.trends.carrying import Carry
from fedrec.trends.coverage import require_trends
from fedrec.trends.table import Trends


class Trainer(BaseTrainer[RoundReport]):
    """Joins a server, which gets only the catalogue, to simulated devices, which get the clicks.

    Where the model needs trends and is given none, the devices report them before any round.
    With `collect=False` they wait for `collect_trends`, so that the caller's checks come first.
    """

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        *,
        cache: Path | None = None,
        progress: Progress = no_progress,
        tap: Callable[[Upload], None] | None = None,
        table: ArticleTable | None = None,
        trends: Trends | None = None,
        fleet: Fleet | None = None,
        collect: bool = True,
    ) -> None:
        if recipe.training.method != "federated":
            raise RecipeError(f"this needs --set training=federated, not {recipe.training.method}")
        self.fleet = fleet or Fleet(data, recipe)
        if self.fleet.terms.reporting:
            check_publication_times(data, recipe)
        table = table or article_table(recipe, data)
        model = build_model(recipe, data.articles, cache, progress, table)
        server = Server(model, self.fleet.terms, until=int(data.train.time.max()))
        super().__init__(server.terms.recipe, progress)
        self.server, server.progress = server, progress
        self.transport = SimulatedTransport(self.fleet, tap)
        self.model, self.optimizer = model, server.optimizer
        model.trends = trends
        if self.rounds:
            server.terms.check_codecs()
        if collect:
            self.collect_trends(data)

    def collect_trends(
        self,
        data: Dataset,
        totals: StoredTotals | None = None,
        carry: Carry | None = None,
        stage: Stage | None = None,
    ) -> None:
        """Devices pay here, unless the model has its trends or needs none."""
        if self.fleet.terms.reporting and self.model.trends is None:
            self._check_periods(data, carry or Carry())
            given = totals, carry, self.progress, stage
            reports = simulate_reports(self.server, self.transport, *given)
            self.reported = self.fleet.reporting.periods, reports
        self.check_trends(data)

    def _check_periods(self, data: Dataset, carry: Carry) -> None:
        """Raises what `check_trends` would, if every click comes before the first new sum."""
        terms, rows = self.fleet.reporting, data.train if self.rounds else data.test
        first = max(terms.periods.start, -(-carry.end // self.recipe.trends.report_period))
        if rows.next_click and first in terms.periods and (rows.time <= terms.end_of(first)).all():
            require_trends(carry.trends or Trends.empty(self.recipe.trends), rows, self.recipe)

    @property
    def rounds(self) -> int:
        return self.server.rounds

    @property
    def metered(self) -> Transport:
        return _Metered(self.transport, self.cost)

    def validate(self, split: Impressions) -> Evaluation | None:
        if self.server.terms.validates and self.rounds:
            return self.server.validate(self.rounds_done, self.metered)
        # With a share, `run.json` shows the scores, so an exact one must not stand in.
        return None if self.recipe.privacy.validation_share else super().validate(split)

    def _round(self, number: int) -> RoundReport:
        report = self.server.run_round(number, self.metered)
        self.rounds_lost += report.update is None
        return report

    @property
    def between_steps(self) -> bool:
        """Whether the weights are those of `rounds_done`, with no part of the next step in them."""
        return self.server.last_step < self.rounds_done

    def personal(self) -> dict[int, Floats]:
        return self.fleet.personal()

    def restore_personal(self, personal: Mapping[int, Floats]) -> None:
        for reader, values in personal.items():
            self.fleet.state_of(reader).personal = values


@dataclass
class _Metered:
    """A `Transport` that adds up the bytes which one device downloads and uploads."""

    transport: Transport
    cost: Cost

    def aggregate(self, request: Request) -> Aggregate | None:
        self.cost.download += len(request.payload)
        self.cost.upload += request.upload
        return self.transport.aggregate(request)

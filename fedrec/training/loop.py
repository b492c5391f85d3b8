"""What every trainer shares."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import torch

from fedrec.data.dataset import Dataset, Floats, Impressions
from fedrec.errors import FedRecError
from fedrec.evaluation.metrics import Evaluation, can_score
from fedrec.evaluation.splits import evaluate
from fedrec.federation.totals import Reports
from fedrec.model import Model
from fedrec.plugins import look_up
from fedrec.progress import Progress
from fedrec.recipes import Recipe
from fedrec.runs.manifest import Cost
from fedrec.trends.coverage import require_trends

Report = TypeVar("Report")


class BaseTrainer(ABC, Generic[Report]):
    """The loop, and the state that a checkpoint holds. A round depends on nothing else."""

    model: Model
    optimizer: torch.optim.Optimizer

    def __init__(self, recipe: Recipe, progress: Progress) -> None:
        for name in recipe.training.extra_metrics:
            look_up("metric", name)
        self.recipe = recipe
        self.progress = progress
        self.rounds_done = 0
        self.rounds_lost = 0
        self.cost = Cost()
        self.losses: list[float] = []  # of the rounds since a checkpoint, where they are known
        self.reported: tuple[range, Reports] | None = None  # if it asked devices for trends

    @property
    @abstractmethod
    def rounds(self) -> int: ...

    @abstractmethod
    def personal(self) -> dict[int, Floats]: ...

    @abstractmethod
    def restore_personal(self, personal: Mapping[int, Floats]) -> None: ...

    @abstractmethod
    def _round(self, number: int) -> Report: ...

    def step(self) -> Report:
        wall, cpu = time.perf_counter(), time.process_time()
        report = self._round(self.rounds_done)
        self.rounds_done += 1
        self.cost.seconds += time.perf_counter() - wall
        self.cost.cpu_seconds += time.process_time() - cpu
        return report

    def run(
        self,
        on_round: Callable[[Report], None] | None = None,
        stop: Callable[[], bool] = lambda: False,
    ) -> None:
        while self.rounds_done < self.rounds and not stop():
            report = self.step()
            self.progress("Training", self.rounds_done, self.rounds)
            if on_round:
                on_round(report)
        if self.rounds_done and self.rounds_lost == self.rounds_done:
            raise FedRecError(
                "no round gave an update: too many devices dropped out or have spent their budget, "
                "or none has a click"
            )

    def check_trends(self, data: Dataset) -> None:
        """Without trends a next click has no rivals, either to learn from or to be ranked among."""
        if data.train.next_click and self.model.trends is not None:
            require_trends(self.model.trends, data.train if self.rounds else data.test, self.recipe)

    def validate(self, split: Impressions) -> Evaluation | None:
        return self.evaluate(split) if can_score(split) else None

    def evaluate(self, split: Impressions) -> Evaluation:
        return evaluate(self.model, self.recipe, split, self.personal())

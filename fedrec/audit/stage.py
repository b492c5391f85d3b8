"""The auditor's side: it sets up devices for the audited server, and alone knows the truth."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from fedrec.audit.adversary import Adversary, Group
from fedrec.audit.scoring import Flags
from fedrec.data.dataset import PADDING, Dataset, Impressions, Indices
from fedrec.federation.device import Device
from fedrec.federation.server import Aggregate, Request, Server, StillVectors
from fedrec.federation.simulation import Fleet, SimulatedLink
from fedrec.model import Model
from fedrec.recipe import Recipe


@dataclass(frozen=True)
class Truth:
    """By reader and article."""

    history: Flags
    shown: Flags
    clicked: Flags

    @property
    def held(self) -> Flags:
        return self.history | self.shown


class Stage:
    """The trained model, and as many new fleets as the games need, since each spends a budget."""

    def __init__(
        self,
        data: Dataset,
        recipe: Recipe,
        model: Model,
        link: Callable[[Fleet], SimulatedLink] = SimulatedLink,
    ) -> None:
        self.data = data
        self.recipe = recipe.updated({"drop_rate": 0})
        self.rng = np.random.default_rng([recipe.seed, 8])
        terms = Fleet(data, recipe).terms
        self.cohorts = terms.directory.cohorts
        self.vectors = StillVectors(model, terms)
        self._model = model
        self._link = link
        self._rows = data.train.rows_by_reader()

    def adversary(self, absent: Collection[int] = ()) -> Adversary:
        """A server before unspent devices. The `absent` readers' devices hold no clicks."""
        fleet = _PlantedFleet(self.data, self.recipe, absent)
        network = _Network(self._link(fleet))
        return Adversary(Server(self._model, fleet.terms), network, self.rng.spawn(1)[0])

    def truth(self, readers: Group, articles: Indices) -> Truth:
        flags = np.zeros((3, len(readers), len(self.data.articles)), np.bool_)
        for place, reader in enumerate(readers):
            clicks: Impressions = self.data.train.take(self._rows[reader])
            history = clicks.history.last(self.recipe.history)
            flags[0, place, history[history != PADDING]] = True
            for row in range(len(clicks)):
                flags[1, place, clicks.candidates[row]] = True
                flags[2, place, clicks.candidates[row][clicks.labels(row)]] = True
        return Truth(*flags[:, :, articles])


class _PlantedFleet(Fleet):
    def __init__(self, data: Dataset, recipe: Recipe, absent: Collection[int]) -> None:
        super().__init__(data, recipe)
        self._absent = absent

    def device(self, reader: int) -> Device:
        device = super().device(reader)
        if reader in self._absent:
            return replace(device, clicks=device.clicks.take(np.arange(0)))
        return device


class _Network:
    def __init__(self, link: SimulatedLink) -> None:
        self._link = link

    def deliver(self, request: Request, reached: Collection[int]) -> Aggregate | None:
        cut_off = {reader: "keys" for reader in request.task.members if reader not in reached}
        return self._link.exchange(request, cut_off)

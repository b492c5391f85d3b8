"""The audited server, with its helpers: every reader but its victims, and one committee member."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
import torch

import secagg
from fedrec.data.dataset import Dataset, Events, Floats, Impressions, Indices
from fedrec.evaluation.scorer import StillVectors
from fedrec.federation.device import inputs
from fedrec.federation.directory import Group, malicious_threat
from fedrec.federation.server import Server
from fedrec.federation.spending import open_budgets
from fedrec.federation.tasks import PairsTask, Task, UnionTask
from fedrec.federation.transport import Request
from fedrec.model import Model
from fedrec.model.gradients import flatten_weights, split_weights
from fedrec.recipes import Recipe
from fedrec.simulation.fleet import PHASES, Fleet
from fedrec.simulation.transport import SimulatedTransport
from secagg import codecs

Parts = dict[str, Floats]
World = Mapping[int, Impressions]  # the honest readers, and their clicks

_CUT = 1e-6  # what the control without noise leaves of a committee's noise
_MOST_OVERDRAWN = 8  # times the budget: a device that never refuses must not hang the audit


class PlantedFleet(Fleet):
    """Colluders take their own inputs out of a sum, so here their devices hold nothing."""

    _world: World

    def plant(self, world: World) -> None:
        """Replace the devices by new ones, which hold these clicks and have spent nothing."""
        self._world, self.states = world, {}
        self.budgets = open_budgets(None, self.budgets.epsilon, self.budgets.delta)

    def row_counts(self) -> Indices:
        return self._rows.ends - self._rows.starts

    def true_clicks(self, reader: int) -> Impressions:
        return super().clicks_of(reader)

    def clicks_of(self, reader: int) -> Impressions:
        return self._world.get(reader, self._data.train.take(np.arange(0)))

    def events_of(self, reader: int) -> Events:
        own = super().events_of(reader)
        return own if len(self.clicks_of(reader)) else own.take(np.arange(0))


class _Colluded(codecs.Codec[Any]):
    """The devices' codec, with only the noise that the server's helpers cannot take out.

    Skellam draws add up to a Skellam draw. So instead of letting the helpers subtract their noise,
    all parties here share the least variance that the honest ones must add, with the same result.
    """

    def __init__(self, codec: codecs.Codec[Any], senders: int, noise: bool, raw: bool) -> None:
        self._codec, self._senders, self._noise, self._raw = codec, senders, noise, raw
        self.description, self.cost = codec.description, codec.cost
        self.noised, self.privacy = codec.noised, codec.privacy

    def check(self, value: object) -> None:
        self._codec.check(value)

    def encoding(self, setting: codecs.Setting) -> codecs.Encoding[Any]:
        members = setting.committee
        if self.noised and not members:
            # Devices that believe in a committee add no noise.
            setting = setting._replace(honest=self._senders, committee=int(not self._noise))
        encoding = self._codec.encoding(setting)
        if members:
            step = math.sqrt(members) / (1 if self._noise else _CUT)
            runs = encoding.noise
            encoding.noise = [r._replace(noise=r.noise and r.noise.in_steps(step)) for r in runs]
        if self._raw:
            spare = 64 - encoding.segments[0].bits

            def signed(sums: Sequence[Any], contributors: int) -> Any:
                return sums[0].astype(np.int64) << spare >> spare

            encoding.decode = signed  # type: ignore[method-assign]
        return encoding


class Adversary:
    """The server holds its model still and repeats a round's number, so devices repeat their draws.

    With `noise` false the sums lack the honest parties' noise too: the control of every attack.
    With `daily` the attacks over a month meet the daily budgets of release 0.2.0.
    """

    def __init__(
        self, data: Dataset, recipe: Recipe, model: Model, noise: bool = True, daily: bool = False
    ) -> None:
        self.data, self.noise, self.daily = data, noise, daily
        self.fleet = PlantedFleet(data, recipe)
        self.terms = self.fleet.terms
        self.server = Server(model, self.terms)
        self.vectors = StillVectors(model, recipe.model)
        self.weights = flatten_weights(model.user)
        self.rows = self.fleet.row_counts()  # impressions, by reader

    def update_task(
        self, union: Indices, vectors: Floats | None = None, weights: Floats | None = None
    ) -> Task:
        """Ask for gradients of the true model, or of one with these vectors or weights."""
        vectors = self.vectors[union] if vectors is None else vectors
        weights = self.weights if weights is None else weights
        return self.server.update_request(0, (), union, vectors, weights).task

    def pairs_task(self, union: Indices, vectors: Floats) -> Task:
        listed, rows = union.astype("<i4").tobytes(), vectors.astype("<f4").tobytes()
        return PairsTask(round=0, members=(), union=listed, vectors=rows)

    def union_task(self) -> Task:
        return UnionTask(round=0, members=())

    def fewest(self, size: int) -> int:
        """The fewest devices of a group that still give a sum, and so add the least noise."""
        if self.terms.level.committee:
            return 1
        plan = secagg.plan(size, malicious_threat(size))
        return plan.clients - plan.dropouts

    def sums(self, task: Task, honest: Group) -> Iterator[Any]:
        """Asks the planted devices again and again, until the first of `honest` refuses.

        Exact sums need no repeat. Unions and counts come as the raw sums of their slots.
        """
        directory, cohort = task.directory(self.terms), task.cohort(self.terms, honest[0])
        others = cohort or directory.readers[: directory.fewest + len(honest)].tolist()
        group = list(dict.fromkeys([*honest, *others]))
        group = group if cohort else group[: max(len(honest), directory.fewest)]
        senders = max(len(honest), self.fewest(len(group)))
        task = msgspec.structs.replace(task, members=tuple(sorted(group)))
        request = Request.of(task, self.terms)
        raw = not isinstance(request.codec, codecs.ClippedSum | codecs.Sum)
        request = replace(request, codec=_Colluded(request.codec, senders, self.noise, raw))
        whole = self.terms.level.part(1)
        for _ in range(math.ceil(_MOST_OVERDRAWN * whole.rho / request.codec.cost) if whole else 1):
            cut_off = dict.fromkeys(group[senders:], PHASES[0])
            total = SimulatedTransport(self.fleet).exchange(request, cut_off)
            if total is None or honest[0] not in total.included:
                return
            yield total.value

    def pooled(self, task: Task, world: World) -> Parts:
        """The total of all the updates that new devices give. Empty if the victim gives none."""
        self.fleet.plant(world)
        totals = list(self.sums(task, tuple(world)))
        parts = [part for part in ("dense", "rows") if totals and part in totals[0]]
        return {part: np.sum([total[part] for total in totals], axis=0) for part in parts}

    def rehearse(self, task: Task, world: World) -> Any:
        """The input of a copy of the one device, for a server that knows or guesses its clicks."""
        self.fleet.plant(world)
        [value] = inputs(
            self.terms, task, [self.fleet.device(reader, task.time(self.terms)) for reader in world]
        )
        return value

    def named(self, dense: Floats) -> Parts:
        """A summed gradient, by the name of each parameter that is sent."""
        flat = np.zeros_like(self.weights)
        flat[self.terms.learned] = dense
        parts = split_weights(self.server.model.user, torch.from_numpy(flat))
        return {name: parts[name].numpy() for name in self.terms.learned_names}

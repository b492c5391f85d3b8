"""The server: it holds the model, and learns of readers only what a `Transport` returns."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from fedrec import upgrades
from fedrec.data.dataset import PADDING, Floats, Indices
from fedrec.errors import FedRecError
from fedrec.evaluation.metrics import Evaluation
from fedrec.evaluation.scorer import StillVectors
from fedrec.federation.directory import Group
from fedrec.federation.forecast import require_joint_news
from fedrec.federation.pairs import Topics, blended, topics
from fedrec.federation.steps import HEAD, LAYER_PACE, head_step, mean_gradient
from fedrec.federation.tasks import PairsTask, UnionTask, UpdateTask, ValidationTask
from fedrec.federation.terms import FederationTerms
from fedrec.federation.totals import Reports, StoredTotals, Total
from fedrec.federation.transport import Aggregate, Request, Transport
from fedrec.federation.validation import estimate
from fedrec.model import Model
from fedrec.model.gradients import flatten_weights, split_weights
from fedrec.progress import JOINT_NEWS, Progress, no_progress
from fedrec.trends.building import PeriodCounts, build_trends
from fedrec.trends.carrying import Carry
from fedrec.trends.popularity import build_popularity
from fedrec.trends.table import Trends
from secagg.codecs import Codec

_NEVER = 2**62


@dataclass(frozen=True)
class RoundReport:
    """All that a round taught the server."""

    round: int
    members: Group
    union: Indices  # with the articles that the trends list; or the whole catalogue
    update: Aggregate | None  # None if the round was lost


class Server:
    """Holds the model and runs its rounds.

    `until` is when the training data ends. Devices get no trends from after that time.
    """

    def __init__(self, model: Model, terms: FederationTerms, until: int = _NEVER) -> None:
        self.model = model
        self.terms = terms
        self.until = until
        self.progress: Progress = no_progress
        self.joint_news: Indices | None = None  # a noisy union of all readers, formed once
        self.pairs: Floats | None = None  # the noised statistic of pairs, summed once
        self.last_step = -1  # the last round that has begun to change the weights
        self._unchanging = StillVectors(model, terms.recipe.model)
        self.optimizer = self._optimizer()

    @property
    def rounds(self) -> int:
        """The recipe's rounds, or fewer if every device will have spent its budget by then."""
        return self.terms.level.rounds(self.terms.directory) if self.terms.trains else 0

    @property
    def lacks_joint_news(self) -> bool:
        codec = self.terms.union_codec
        return self.joint_news is None and codec is not None and codec.noised

    def form_joint_news(self, transport: Transport) -> Indices:
        everyone = tuple(self.terms.directory.readers.tolist())
        if (formed := self._ask_union(0, everyone, transport)) is None:
            raise FedRecError("the round for the joint news set gave no sum; resume to ask again")
        self.joint_news = formed
        return formed

    def sum_pairs(self, transport: Transport) -> Floats:
        """Asks all readers for the statistic of pairs. It is all zeros if no sum comes."""
        union = self._union(0, (), transport)
        task = PairsTask(
            round=0,
            members=tuple(self.terms.directory.readers.tolist()),
            union=union.astype("<i4").tobytes(),
            vectors=self._vectors(union).astype("<f4").tobytes(),
        )
        total = transport.aggregate(Request.of(task, self.terms))
        summed: Floats = total.value if total else task.blank(self.terms)
        self.pairs = summed
        return summed

    def run_round(self, number: int, transport: Transport) -> RoundReport:
        members = self.group(number)
        union = self._union(number, members, transport)
        update = None
        if len(union):
            if number == 0 and self.terms.pairs:
                self._learn_pairs(union, transport)
            union = self.with_listed(union)
            update = self.collect(number, members, union, transport)
        self.last_step = number
        if update is not None and self.set_gradients(union, update):
            self.optimizer.step()
        if number + 1 == self.rounds:
            self._average_iterates()
        level, joined = self.terms.level, number == 0 and self.joint_news is not None
        if len(union) and (level.recentres_after(number) or (level.recentres and joined)):
            self.model.recentre(union)
            self._unchanging = StillVectors(self.model, self.terms.recipe.model)
        return RoundReport(number, members, union, update)

    def validate(self, number: int, transport: Transport) -> Evaluation | None:
        """Scores the model on the clicks that devices hold out. Returns None if no sum came."""
        terms, directory = self.terms, self.terms.directory
        union = self.with_listed(self._union(number, (), transport))
        model = union, self._vectors(union), flatten_weights(self.model.user)
        groups = [tuple(directory.readers.tolist())] if terms.level.committee else directory.cohorts
        asked = (self.update_request(number, each, *model, ValidationTask) for each in groups)
        sums = list(filter(None, map(transport.aggregate, asked)))
        if not sums:
            return None
        total = np.sum([each.value for each in sums], axis=0)
        return estimate(total, sum(len(each.included) for each in sums), terms.next_click)

    def count(
        self, transport: Transport, stored: StoredTotals | None, period: int, paired: Indices
    ) -> Total:
        """Adds up every group's report for a period. `stored` keeps it through a restart."""
        reports = self.terms.reports
        slots = reports.slots(period)
        total = stored.load(period, slots) if stored else Total.empty(slots)
        for group, members in enumerate(reports.groups.cohorts):
            if group in total.groups:
                continue
            request = Request.for_report(self.terms, period, members, paired)
            if stored and not stored.exist():
                stored.save(period, total)  # so that a restart knows that devices were asked
            if (summed := transport.aggregate(request)) is None:
                continue
            total.counts[list(summed.value)] += np.array(list(summed.value.values()), np.int64)
            total.variance += reports.variance(request.noise_draws(len(summed.included)))
            total.groups.append(group)
            if stored:
                stored.save(period, total)
        return total

    def update_trends(
        self,
        periods: range,
        count: Callable[[int, Indices], Total],
        carry: Carry | None = None,
        progress: Progress = no_progress,
    ) -> Reports:
        """Gives the model the trends of these periods. Those that `carry` holds are not asked."""
        terms, recipe = self.terms.reports, self.terms.recipe
        length, groups = recipe.trends.report_period, terms.groups.cohorts
        asked = sums = lost = 0
        variance = 0.0

        def counted(period: int, paired: Indices) -> PeriodCounts:
            nonlocal asked, sums, lost, variance
            progress("Collecting trends", period - periods.start + 1, len(periods))
            asked += 1
            if not terms.article_slots(period):
                return terms.counted(period, np.zeros(terms.slots(period), np.int64), 0)
            total = count(period, paired)
            sums, lost = sums + len(total.groups), lost + len(groups) - len(total.groups)
            variance += total.variance
            return terms.counted(period, total.counts, total.variance)

        build: Callable[..., Trends] = partial(build_trends, next_click=terms.pairs)
        if terms.tally:
            build = partial(build_popularity, enrolled=terms.enrolled)
        if carry:
            build = partial(carry.build, build=build)
        trends = build(np.array(periods), length, counted, terms.published, recipe.trends)
        if not sums:
            raise FedRecError(
                "no period gave a sum of trend reports: no article was published by then, too many "
                "devices dropped out, or they have reported before"
            )
        self.model.trends = trends
        noise = math.sqrt(variance * min(1, recipe.trends.periods_in_window(length) / asked))
        upload = Request.for_report(self.terms, periods[-1], groups[0]).upload
        unit = terms.tally.whole_click if terms.tally else 1
        return Reports(asked, len(groups), lost, False, upload, noise / unit)

    def group(self, number: int) -> Group:
        return self.terms.level.group(self.terms.directory, number)

    def with_listed(self, union: Indices) -> Indices:
        """Adds the articles whose vectors a device needs because the trends list them."""
        if (trends := self._trends()) is None:
            return union
        listed = np.union1d(trends.trending, trends.pool)
        return np.union1d(union, listed[listed != PADDING])

    def collect(
        self, number: int, members: Group, union: Indices, transport: Transport
    ) -> Aggregate | None:
        """Asks the group for its summed gradient of the model as it stands."""
        vectors, weights = self._vectors(union), flatten_weights(self.model.user)
        if not (np.isfinite(vectors).all() and np.isfinite(weights).all()):
            raise FedRecError(f"training diverged by round {number}; lower the learning rates")
        return transport.aggregate(self.update_request(number, members, union, vectors, weights))

    def update_request(
        self,
        number: int,
        members: Group,
        union: Indices,
        vectors: Floats,
        weights: Floats,
        kind: type[UpdateTask] = UpdateTask,
    ) -> Request:
        task = kind(
            round=number,
            members=members,
            union=union.astype("<i4").tobytes(),
            vectors=vectors.astype("<f4").tobytes(),
            weights=weights.astype("<f4").tobytes(),
            trends=self._trends_of(union),
        )
        return Request.of(task, self.terms)

    def set_gradients(self, union: Indices, update: Aggregate) -> bool:
        """Turns a sum into the model's mean gradient, unless nobody had a click to train on."""
        total = update.value
        weight = self.terms.level.weight(total, len(update.included))
        if weight <= 0:
            return False
        self.optimizer.zero_grad()
        terms, user = self.terms, self.model.user
        flat = np.zeros(terms.dense, np.float32)
        flat[terms.learned] = total["dense"]
        dense = split_weights(user, torch.from_numpy(flat))
        sums = {name: dense[name].numpy() for name in terms.learned_names}
        sums |= {"rows": total["rows"]} if "rows" in total else {}
        if terms.pairs:
            clip = terms.recipe.privacy.clip
            noise = clip * self._noise(terms.update_codec(len(union)))
            step = head_step(sums.pop(HEAD), total["curvature"], noise)
            user.get_parameter(HEAD).data -= terms.portion * torch.from_numpy(step)
            means = {name: mean_gradient(each, weight, noise, clip) for name, each in sums.items()}
            means |= {name: LAYER_PACE * means[name] for name in means.keys() - {"rows"}}
        else:
            means = {name: np.asarray(each / weight) for name, each in sums.items()}
        if "rows" in means:
            self.model.backpropagate(union, torch.from_numpy(means.pop("rows")))
        for name, mean in means.items():
            user.get_parameter(name).grad = torch.from_numpy(mean)
        return True

    def _learn_pairs(self, union: Indices, transport: Transport) -> None:
        """Sets the scorer's topics. If the statistic is mostly noise, it keeps the old ones."""
        total = self.sum_pairs(transport) if self.pairs is None else self.pairs
        noise, most = self._noise(self.terms.pairs_codec), self.terms.recipe.model.components
        if found := topics(total, noise, self._vectors(union), most):
            weights = [self.model.user.get_parameter(f"scorer.{name}") for name in found._fields]
            old = Topics(*(weight.numpy() for weight in weights))
            for weight, new in zip(weights, blended(old, found, self.terms.portion), strict=True):
                weight.copy_(torch.from_numpy(new))

    def _noise(self, codec: Codec[object]) -> float:
        """The deviation of a committee's noise on each value of a sum, in clips."""
        return math.sqrt(self.terms.level.committee / (2 * codec.cost))

    def _trends(self) -> Trends | None:
        """Returns the trends that devices may download."""
        if self.model.trends is None:
            return None
        trends = self.model.trends.until(self.until)
        # The pool serves only to draw negatives from, and its vectors would be most of a download.
        if self.terms.next_click and (self.model.user.needs_negatives or self.terms.validates):
            return trends
        return replace(trends, pool=np.full_like(trends.pool, PADDING))

    def _trends_of(self, union: Indices) -> bytes:
        if (trends := self._trends()) is None:
            return b""
        numbers = np.full(self.terms.articles, PADDING)
        numbers[union] = union
        return trends.renumbered(numbers).to_bytes()

    def _optimizer(self) -> torch.optim.Optimizer:
        settings = self.terms.recipe.training
        user = dict(self.model.user.named_parameters())
        ordered = [user[name] for name in upgrades.optimizer_order(user)]
        news = [weight for weight in self.model.news.parameters() if weight.requires_grad]
        groups = [
            {"params": news, "lr": settings.news_learning_rate},
            {"params": ordered, "lr": settings.learning_rate},
        ]
        for group in groups:  # so that a period's runs add up to one that spends its whole budget
            group["lr"] *= self.terms.portion  # type: ignore[operator]
        if settings.optimizer == "adam":
            return torch.optim.Adam(groups, **settings.adam)
        # Plain steps, since scaling by weight amplifies noise, and the later half's running mean.
        return torch.optim.ASGD(groups, lambd=0, alpha=0, t0=max(0, self.rounds // 2 - 1))

    @torch.no_grad()
    def _average_iterates(self) -> None:
        for weight, state in self.optimizer.state.items():
            if "ax" in state:
                weight.copy_(state["ax"])

    def _vectors(self, union: Indices) -> Floats:
        if self.terms.level.sends_rows:
            return self.model.encode(union).numpy()
        return self._unchanging[union]

    def _union(self, number: int, members: Group, transport: Transport) -> Indices:
        """Returns the articles whose vectors the round sends, asking devices where it must."""
        if self.terms.union_codec is None and self.joint_news is None:
            return np.arange(self.terms.articles, dtype=np.int32)
        if self.lacks_joint_news:
            self.form_joint_news(transport)
        if self.joint_news is None:
            formed = self._ask_union(number, members, transport)
            return np.zeros(0, np.int32) if formed is None else formed
        require_joint_news(self.terms, len(self.joint_news))
        return self.joint_news

    def _ask_union(self, number: int, members: Group, transport: Transport) -> Indices | None:
        task = UnionTask(round=number, members=members)
        formed = transport.aggregate(Request.of(task, self.terms))
        if formed is None:
            return None
        if number == 0:  # at `paper` every round has its own
            self.progress(JOINT_NEWS, len(formed.value), self.terms.articles)
        return np.array(sorted(formed.value), np.int32)

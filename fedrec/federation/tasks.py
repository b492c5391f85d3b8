"""What a server can ask of a group. Each kind of task has its group, codec, price and input."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import PADDING, Floats, Indices
from fedrec.federation.directory import Directory, Group
from fedrec.federation.holdings import Device, Download
from fedrec.federation.pairs import articles_read, blank_packed, own_pairs
from fedrec.federation.reportable import Reportable
from fedrec.federation.spending import Account
from fedrec.federation.terms import FederationTerms
from fedrec.trends.table import Trends
from secagg import Refusal, codecs

Number = Annotated[int, msgspec.Meta(ge=0, lt=2**32)]


class Task(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A request to a group. Only `compute` reads clicks, so a refusal never depends on them."""

    sums_after: ClassVar[int] = 0  # how many follow it in its round

    version: Literal[1] = 1
    round: Number
    members: tuple[Number, ...]

    def __str__(self) -> str:
        return f"Round {self.round + 1}"

    def directory(self, terms: FederationTerms) -> Directory:
        return terms.directory

    def time(self, terms: FederationTerms) -> int | None:
        """Returns when the reading that the task asks about ended, if that is in the past."""
        return None

    def cohort(self, terms: FederationTerms, reader: int) -> Group | None:
        """The one group in which this reader takes the task, or None if any group will do."""
        shares_noise = terms.level.noised and not terms.level.committee
        return terms.directory.cohort_of(reader) if shares_noise else None

    def check(self, terms: FederationTerms) -> None:
        """Raises `Refusal` for what any device would refuse."""
        raise NotImplementedError

    def codec(self, terms: FederationTerms) -> codecs.Codec[Any]:
        raise NotImplementedError

    def payment(self, terms: FederationTerms) -> Callable[[Account], None]:
        """Returns a function that spends the task's cost from an account, or raises `Refusal`."""
        cost = self.codec(terms).cost
        return lambda account: terms.level.pay(account, cost)

    def blank(self, terms: FederationTerms) -> Any:
        """The input of a device that has failed."""
        raise NotImplementedError

    def compute(self, terms: FederationTerms, devices: Sequence[Device]) -> list[Any]:
        """The input of each device that has admitted the task."""
        raise NotImplementedError


class ReportTask(Task, frozen=True, tag="report"):
    """Sum your clicks and views in the period whose number is `round`, even if you have none."""

    paired: tuple[Annotated[int, msgspec.Meta(ge=PADDING, lt=2**31)], ...] = ()  # articles

    def __str__(self) -> str:
        return f"A group's report for period {self.round}"

    def directory(self, terms: FederationTerms) -> Directory:
        return terms.reports.groups

    def cohort(self, terms: FederationTerms, reader: int) -> Group | None:
        return None if terms.level.committee else terms.reports.groups.cohort_of(reader)

    def time(self, terms: FederationTerms) -> int:
        return terms.reports.end_of(self.round)

    def check(self, terms: FederationTerms) -> None:
        terms.reports.check_period(self.round)
        if len(self.paired) != terms.reports.paired:
            raise Refusal(f"the task must list {terms.reports.paired} articles for their pairs")

    def codec(self, terms: FederationTerms) -> codecs.Codec[Any]:
        return terms.reports.codec(self.round)

    def payment(self, terms: FederationTerms) -> Callable[[Account], None]:
        if not terms.reports.noise:
            return Task.payment(self, terms)
        return lambda account: terms.reports.pay(account, self.round)

    def blank(self, terms: FederationTerms) -> Any:
        return {}

    def compute(self, terms: FederationTerms, devices: Sequence[Device]) -> list[Any]:
        reports, period, given = terms.reports, self.round, []
        for device in devices:
            own = Reportable(reports, device.holdings.events)
            entries = own.of(period, np.array(self.paired, np.int64))
            slots, amounts = entries.slots, entries.amounts
            if reports.noise:
                # The ledger has the last word, whatever the terms or the history were before.
                fits = entries.running_squares() <= reports.squares_left(device.account)
                fits &= reports.use(device.account, period, int((amounts[fits] ** 2).sum()))
                slots, amounts = slots[fits], amounts[fits]
            given.append(dict(zip(slots.tolist(), amounts.tolist(), strict=True)))
        return given


class _TrainingTask(Task, frozen=True, kw_only=True):
    def check(self, terms: FederationTerms) -> None:
        if not terms.trains:
            raise Refusal("this device's recipe has nothing to train")


class UnionTask(_TrainingTask, frozen=True, tag="union"):
    """Say together which articles you need."""

    sums_after: ClassVar[int] = 1

    def codec(self, terms: FederationTerms) -> codecs.Codec[Any]:
        if terms.union_codec is None:
            raise Refusal("this device downloads the whole catalogue, and joins no union")
        return terms.union_codec

    def blank(self, terms: FederationTerms) -> Any:
        return set()

    def compute(self, terms: FederationTerms, devices: Sequence[Device]) -> list[Any]:
        from fedrec.federation import learning  # brings torch

        return [learning.needed(terms, device, self.round) for device in devices]


class PairsTask(_TrainingTask, frozen=True, kw_only=True, tag="pairs"):
    """Sum which topics you have read together."""

    sums_after: ClassVar[int] = 3  # so that other simulated devices drop out than in the round

    union: bytes  # little-endian int32, rising
    vectors: bytes  # little-endian float32, a row for each article in the union

    def __str__(self) -> str:
        return "The statistic of pairs"

    def check(self, terms: FederationTerms) -> None:
        super().check(terms)
        _articles(self.union, self.vectors, terms)

    def codec(self, terms: FederationTerms) -> codecs.Codec[Any]:
        return terms.pairs_codec

    def blank(self, terms: FederationTerms) -> Any:
        return blank_packed(terms.recipe.model.width + 1)

    def compute(self, terms: FederationTerms, devices: Sequence[Device]) -> list[Any]:
        if terms.recipe.simulation.noise_only:
            return [self.blank(terms)] * len(devices)
        union, vectors = _articles(self.union, self.vectors, terms)
        rows = np.full(terms.articles, PADDING)
        rows[union] = np.arange(len(union))
        read = (rows[articles_read(terms.split(each.holdings.clicks)[0])] for each in devices)
        return [own_pairs(vectors[own[own != PADDING]]) for own in read]


class UpdateTask(_TrainingTask, frozen=True, kw_only=True, tag="update"):
    """Sum your gradients for this model."""

    union: bytes  # little-endian int32, rising
    vectors: bytes  # little-endian float32, a row for each article in the union
    weights: bytes  # little-endian float32, the user encoder
    trends: bytes = b""  # where the model needs them, for the articles in the union

    def check(self, terms: FederationTerms) -> None:
        super().check(terms)
        self._download(terms)

    def codec(self, terms: FederationTerms) -> codecs.Codec[Any]:
        return terms.update_codec(len(self.union) // 4)

    def blank(self, terms: FederationTerms) -> Any:
        return terms.blank_update(len(self.union) // 4)

    def compute(self, terms: FederationTerms, devices: Sequence[Device]) -> list[Any]:
        from fedrec.federation import learning  # brings torch

        return learning.updates(terms, devices, self.round, self._download(terms))

    def _download(self, terms: FederationTerms) -> Download:
        (union, vectors), trends = _articles(self.union, self.vectors, terms), None
        weights = _array("weights", self.weights, "<f4", terms.dense)
        if terms.reporting:
            try:
                trends = Trends.from_bytes(self.trends, terms.recipe.trends, union)
            except ValueError as error:
                raise Refusal(str(error)) from None
        return Download(union, vectors, weights, trends)


class ValidationTask(UpdateTask, frozen=True, tag="validation"):
    """Sum how well this model, which has had `round` rounds, ranks the clicks that you hold out."""

    sums_after: ClassVar[int] = 2  # so that other simulated devices drop out than in the round

    def __str__(self) -> str:
        return f"The validation of round {self.round}"

    def codec(self, terms: FederationTerms) -> codecs.Codec[Any]:
        return terms.validation_codec

    def blank(self, terms: FederationTerms) -> Any:
        return np.zeros(2, np.float32)

    def compute(self, terms: FederationTerms, devices: Sequence[Device]) -> list[Any]:
        from fedrec.federation import validation  # brings torch

        return validation.scores(terms, devices, self._download(terms))


_DECODER = msgspec.msgpack.Decoder(ReportTask | UnionTask | PairsTask | UpdateTask | ValidationTask)


def encode_task(task: Task) -> bytes:
    return msgspec.msgpack.encode(task)


def decode_task(payload: bytes, terms: FederationTerms) -> Task:
    """Raises `Refusal` unless the task is sound under these terms."""
    try:
        task: Task = _DECODER.decode(payload)
    except msgspec.DecodeError as error:
        raise Refusal(f"the task is malformed: {error}") from None
    members, directory = set(task.members), task.directory(terms)
    if len(members) != len(task.members) or not all(m in directory for m in members):
        raise Refusal("the group repeats a reader, or names one who is not enrolled")
    if len(members) < directory.fewest:
        raise Refusal(f"the group has fewer than {directory.fewest} members")
    task.check(terms)
    return task


def _articles(listed: bytes, rows: bytes, terms: FederationTerms) -> tuple[Indices, Floats]:
    """Checks every row, since a refusal over only the reader's own rows would reveal them."""
    size = len(listed) // 4
    union = _array("union", listed, "<i4", size).astype(np.int64)
    if not size or union[0] < 0 or union[-1] >= terms.articles or (np.diff(union) <= 0).any():
        raise Refusal("the union is not a rising list of articles in the catalogue")
    return union, _array("vectors", rows, "<f4", size * terms.recipe.model.width).reshape(size, -1)


def _array(name: str, data: bytes, dtype: str, count: int) -> NDArray[Any]:
    if len(data) != 4 * count:
        raise Refusal(f"the task's {name} has {len(data)} bytes, not {4 * count}")
    values = np.frombuffer(data, dtype)
    if not np.isfinite(values).all():
        raise Refusal(f"the task's {name} has a value that is not finite")
    return values

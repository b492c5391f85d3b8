"""How a task reaches a group and its sum comes back, whatever the kind of task."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import secagg
from fedrec.data.dataset import PADDING, Indices
from fedrec.federation.directory import Group, malicious_threat
from fedrec.federation.tasks import ReportTask, Task, encode_task
from fedrec.federation.terms import FederationTerms


@dataclass(frozen=True)
class Request:
    """One secure aggregation. Devices get `payload`; the rest is for the server's side."""

    task: Task
    payload: bytes
    codec: secagg.codecs.Codec[Any]
    terms: FederationTerms

    @classmethod
    def of(
        cls, task: Task, terms: FederationTerms, codec: secagg.codecs.Codec[Any] | None = None
    ) -> Self:
        return cls(task, encode_task(task), codec or task.codec(terms), terms)

    @classmethod
    def for_report(
        cls, terms: FederationTerms, period: int, members: Group, paired: Indices | None = None
    ) -> Self:
        listed = [PADDING] * terms.reports.paired if paired is None else paired.tolist()
        return cls.of(ReportTask(round=period, members=members, paired=tuple(listed)), terms)

    @cached_property
    def context(self) -> bytes:
        """A hash of the whole task, so that devices which were sent other bytes yield no sum."""
        return secagg.task_context(self.payload)

    @property
    def committee(self) -> int:
        return self.terms.level.committee

    @cached_property
    def description(self) -> secagg.Round[Any]:
        """The round that the devices run among themselves, where there is no committee."""
        members = self.task.members
        roster, threat = self.task.directory(self.terms).roster(members), self.threat
        return secagg.Round(roster, self.codec, threat=threat, context=self.context)

    @property
    def threat(self) -> secagg.Threat:
        return malicious_threat(len(self.task.members))

    def noise_draws(self, contributors: int) -> float:
        """The variance of the sum's noise, as a multiple of the least that its codec allows."""
        return self.committee or contributors / self.description.plan.honest

    @property
    def upload(self) -> int:
        """The size in bytes of one device's masked input."""
        if self.committee:
            setting = secagg.codecs.Setting(len(self.task.members), 1, b"", self.committee)
            encoding = self.codec.encoding(setting)
        else:
            encoding = self.description.terms.encoding
        return sum(segment.length * segment.bits for segment in encoding.segments) // 8


@dataclass(frozen=True)
class Aggregate:
    value: Any
    included: tuple[int, ...]  # reader numbers


class Transport(Protocol):
    def aggregate(self, request: Request) -> Aggregate | None:
        """Takes the task to its group and runs the protocol. Returns None if that aborts."""

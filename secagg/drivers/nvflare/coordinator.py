"""The server's side of a series among NVFlare's sites, over any way of sending them tasks."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

import msgspec

from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.drivers.nvflare import wire
from secagg.errors import BadMessage, RoundAborted, TooFewClients, UsageError
from secagg.parties import admission
from secagg.parties.aborts import explained
from secagg.protocol.messages import Phase
from secagg.protocol.result import Result
from secagg.protocol.series import Series, SeriesRound
from secagg.protocol.threat import MALICIOUS

T = TypeVar("T")

Send = Callable[[Mapping[str, Mapping[str, bytes]]], Iterable[tuple[str, bytes | Exception]]]


class Coordinator:
    """Meets the sites once, since none joins a running job, and adopts the terms of most."""

    def __init__(self, sites: Collection[str], send: Send) -> None:
        self._send = send
        met, self.left_out = _meet(sites, send)
        if not met:
            raise explained(TooFewClients("no site can take part"), self.left_out, MALICIOUS, None)
        ((self.terms, _),) = Counter(said.terms for said in met.values()).most_common(1)
        keys = self.terms.roster_keys
        self.sites: dict[int, str] = {}
        for site, said in met.items():
            if said.terms != self.terms or said.identity not in keys:
                self.left_out[site] = "its roster or settings differ from most sites'"
            elif (first := self.sites.setdefault(keys.index(said.identity), site)) != site:
                self.left_out[site] = f"it has the same identity as {first}"
        self._series = Series(
            map(PublicIdentity, keys),
            threat=self.terms.threat,
            min_contributors=self.terms.min_contributors,
        )

    def run(self, codec: Codec[T], plain_task: bytes) -> Result[T]:
        """Run one round, or raise `RoundAborted`. `sites` names the indices in the result."""
        roster, seats = self._series.roster, {site: seat for seat, site in self.sites.items()}
        absent = [seat for seat in range(len(roster)) if seat not in self.sites]
        current: SeriesRound[T]

        def exchange(requests: Mapping[int, bytes]) -> Iterator[tuple[int, bytes | Exception]]:
            due = {wire.PLAIN_TASK: plain_task} if current.phase is Phase.INPUT else {}
            tasks = {self.sites[seat]: {wire.REQUEST: x, **due} for seat, x in requests.items()}
            return ((seats[site], reply) for site, reply in self._send(tasks))

        try:
            context = admission.task_context(plain_task)
            current = self._series.start(codec, context=context, absent=absent)
            return current.run(exchange)
        except RoundAborted as error:
            lost = {self.sites.get(i, str(roster[i])): why for i, why in error.dropped.items()}
            missing = self.left_out | lost
            raise explained(error, missing, self.terms.threat, "secagg-dropout") from None


def _meet(
    sites: Collection[str], send: Send
) -> tuple[dict[str, wire.Introduction], dict[str, str]]:
    challenge, met, faults = admission.new_challenge(), {}, dict.fromkeys(sites, "no reply")
    for site, reply in send({site: {wire.CHALLENGE: challenge} for site in sites}):
        try:
            met[site] = _checked(reply, challenge, site)
            del faults[site]
        except BadMessage as error:
            faults[site] = str(error)
    return met, faults


def _checked(reply: bytes | Exception, challenge: bytes, site: str) -> wire.Introduction:
    if isinstance(reply, Exception):
        raise BadMessage(str(reply))
    try:
        said = msgspec.msgpack.decode(reply, type=wire.Introduction)
        who = PublicIdentity(said.identity)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, UsageError):
        raise BadMessage("its introduction is malformed") from None
    if not admission.is_proof(said.signature, who, challenge, wire.DRIVER, site.encode()):
        raise BadMessage("it did not prove its identity")
    return said

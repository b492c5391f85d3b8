"""The options that say whom a round trusts, and who may be missing from it."""

from dataclasses import dataclass
from typing import Any

from secagg.cli import options as o
from secagg.cli.settings import forbid
from secagg.codecs import Codec
from secagg.errors import UsageError
from secagg.parties.settings import stated_threat
from secagg.parties.trust import Trust
from secagg.protocol.committee.terms import least_senders
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS, Threat, for_noised_sums


@dataclass(frozen=True)
class TrustOptions:
    min_senders: o.MinSenders = None
    server: o.Server = None
    colluding: o.Colluding = None
    colluders: o.Colluders = None
    dropout: o.Dropout = None
    min_contributors: o.Fewest = None

    def among_clients(self, codec: Codec[Any]) -> Trust:
        """Return the settings of a round with no committee."""
        forbid("a round with no committee", min_senders=self.min_senders)
        threat = for_noised_sums(self._threat) if codec.privacy else self._threat
        fewest = MIN_CONTRIBUTORS if self.min_contributors is None else self.min_contributors
        # The roster is fixed, or the server could pick a victim and two of its own friends.
        return Trust(threat=threat, min_contributors=fewest, fixed_roster=True)

    def with_committee(self, codec: Codec[Any]) -> int:
        """Return the fewest senders."""
        forbid(
            "a committee round, from which any sender may stay away",
            threat=self.server,
            colluding=self.colluding,
            colluders=self.colluders,
            dropout=self.dropout,
            min_contributors=self.min_contributors,
        )
        return least_senders(codec, self.min_senders)

    @property
    def _threat(self) -> Threat:
        curious = self.server is o.ThreatName.curious
        if self.colluders is not None and (self.colluding is not None or curious):
            raise UsageError(
                "--colluders takes the place of --colluding, against a malicious server"
            )
        shares = {name: getattr(self, name) for name in ("colluding", "colluders", "dropout")}
        return stated_threat(MALICIOUS, self.server, **shares)

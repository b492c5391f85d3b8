"""The parties of a committee round, ready for a transport to connect."""

from collections.abc import Mapping
from typing import Any

from secagg import CommitteeMember, CommitteeServer, Identity, Sender, codecs
from secagg.privacy import MemoryLedger
from secagg.testing.cheats import cheating_message


class CommitteeParties:
    """The parties of one committee round, which `check_transport` gives to your function.

    `server` is a fresh `CommitteeServer`, and `members` lists its committee members. `senders` maps
    the place of each sender that does not stay away to its `Sender`. A driver that calls the
    senders itself can take `codec`, `values` and their `identities`.

    >>> from secagg.testing import Scenario
    >>> scenario = Scenario("bitmap union", [{1}] * 4, universe=9, drop={0: "input"}, committee=2)
    >>> list(scenario.committee_parties().senders)
    [1, 2, 3]
    """

    def __init__(
        self,
        codec: codecs.Codec[Any],
        members: int,
        enrolled: int,
        min_senders: int,
        values: Mapping[int, Any],
        cheats: Mapping[int, str] | None = None,
    ) -> None:
        seated, sending = ([Identity.generate() for _ in range(n)] for n in (members, enrolled))
        committee, roster = [me.public for me in seated], [me.public for me in sending]
        self.codec, self.values, self.identities = codec, values, sending
        self.cheats = cheats or {}
        self.server = CommitteeServer(committee, roster, codec, min_senders=min_senders)
        self.members = [CommitteeMember(me, roster, ledger=MemoryLedger()) for me in seated]
        self.senders = {
            place: Sender(sending[place], committee, min_senders=min_senders, ledger=MemoryLedger())
            for place in values
        }

    def message(self, sender: int, call: bytes) -> bytes:
        """Return a sender's answer to the server's call, which for one in `cheats` is false."""
        if cheat := self.cheats.get(sender):
            return cheating_message(cheat, call, self.identities[sender], self.codec)
        return self.senders[sender].respond(call, self.codec, lambda: self.values[sender])

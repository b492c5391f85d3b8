"""The terms on which a client takes part, which the server cannot talk down."""

from collections.abc import Iterable
from typing import Any

from secagg._checks import flag, whole_number
from secagg.codecs.base import Codec
from secagg.crypto.identity import PUBLIC_KEY_BYTES, Identity, PublicIdentity
from secagg.errors import Refusal, UsageError
from secagg.protocol.messages import Invite, Setup
from secagg.protocol.round import checked_codec, checked_identities
from secagg.protocol.terms import Terms, plan_of, split_roster
from secagg.protocol.threat import (
    MALICIOUS,
    MAX_CLIENTS,
    MIN_CONTRIBUTORS,
    Threat,
    checked_threat,
    plan,
)


class Membership:
    """With whom a client agrees to be summed. It is a `Policy` without the codec.

    A series prepares its keys before the task is known, and so checks only this much at first.
    """

    def __init__(
        self,
        identities: Iterable[PublicIdentity] | None,
        *,
        threat: Threat = MALICIOUS,
        min_contributors: int = MIN_CONTRIBUTORS,
        fixed_roster: bool = False,
    ) -> None:
        self.threat = checked_threat(threat)
        if identities is not None and not isinstance(identities, Iterable):
            raise UsageError("a policy's identities are a list of public identities, or None")
        self.identities = checked_identities(identities or ())
        self.fixed_roster = flag("fixed_roster", fixed_roster)
        if not self.identities and (threat.server == "malicious" or fixed_roster):
            raise UsageError("this policy needs the public identities of the client's peers")
        self.min_contributors = whole_number("min_contributors", min_contributors, 2, MAX_CLIENTS)
        self._known = frozenset(identity.key for identity in self.identities)

    def pins_roster(self, *, series: bool) -> bool:
        """Say whether every round must invite all of `identities`.

        A share of colluders in the whole roster says nothing about a part that the server picks, so
        only a stated number of colluders can allow a part. In a series, sums over different parts
        can be subtracted, so the threat must also state a dropout.
        """
        allows_part = self.threat.colluders is not None and (self.threat.dropout or not series)
        return bool(self.identities) and (self.fixed_roster or not allows_part)

    def admit(self, invite: Setup, index: int, identity: Identity | None, any_part: bool) -> Terms:
        """Return the terms of an invitation that meets this policy, or raise `Refusal`.

        Clients call this themselves. `any_part` lets a round that was saved by version 0.1.0 finish
        with the part of the roster that it began with.
        """
        series = not isinstance(invite, Invite)
        if index >= invite.clients:
            raise Refusal("the invitation gives this client no place in the round")
        if invite.malicious != (self.threat.server == "malicious"):
            raise Refusal(f"the round is not set up for a {self.threat.server} server")
        self._check_roster(invite, index, identity)
        pinned = self.fixed_roster if any_part else self.pins_roster(series=series)
        if pinned and invite.clients != len(self._known):
            needs = "Threat.malicious(colluders=)" + (" with a stated dropout" if series else "")
            why = "it is a fixed roster" if self.fixed_roster else f"part of a roster needs {needs}"
            raise Refusal(
                f"the round has {invite.clients} clients, and this client's roster "
                f"{len(self._known)}; {why}"
            )
        self._check_plan(invite, series)
        return Terms(invite)

    def _check_roster(self, invite: Setup, index: int, identity: Identity | None) -> None:
        listed = invite.clients if invite.malicious else 0
        if len(invite.roster) != listed * PUBLIC_KEY_BYTES:
            raise Refusal("the roster does not match the number of clients")
        if not invite.malicious:
            return
        roster = split_roster(invite.roster)
        if identity is None or roster[index] != identity.public.key:
            raise Refusal("the roster has another identity in this client's place")
        if len(set(roster)) < len(roster):
            raise Refusal("the roster lists an identity twice")
        if not self._known.issuperset(roster):
            raise Refusal("the roster holds an identity that this client's policy does not know")

    def _check_plan(self, invite: Setup, series: bool) -> None:
        try:
            wanted = plan(invite.clients, self.threat, series=series)
        except UsageError as error:
            raise Refusal(f"the round cannot work for this client: {error}") from None
        if plan_of(invite) != wanted:
            raise Refusal(f"the round has {plan_of(invite)}; this client's threat needs {wanted}")
        assured = invite.clients - invite.dropouts
        if wanted.complete:
            assured = max(assured, min(invite.min_contributors, invite.clients))
        if assured < self.min_contributors:
            raise Refusal(
                f"the round could reveal a sum of {assured} inputs, "
                f"and this client's policy asks for {self.min_contributors}"
            )


class Policy(Membership):
    """What a client demands of a round. Build it from the client's own configuration.

    `identities` are the client's roster, and a round must invite them all. The server may pick a
    part of them only under `Threat.malicious(colluders=K)`, and never with `fixed_roster`. Under a
    curious server they may be None.

    The client refuses a round that has another `codec`, that is planned for another `threat`, or
    that could reveal a sum of fewer than `min_contributors` inputs. So the server cannot change
    a bound, a norm or a noise that the codec states.

    >>> import numpy as np, secagg
    >>> peers = [secagg.Identity.generate().public for _ in range(10)]
    >>> policy = Policy(peers, secagg.codecs.Sum(np.zeros(3), bound=8.0), min_contributors=5)
    """

    def __init__(
        self,
        identities: Iterable[PublicIdentity] | None,
        codec: Codec[Any],
        *,
        threat: Threat = MALICIOUS,
        min_contributors: int = MIN_CONTRIBUTORS,
        fixed_roster: bool = False,
    ) -> None:
        super().__init__(
            identities, threat=threat, min_contributors=min_contributors, fixed_roster=fixed_roster
        )
        self.codec = checked_codec(codec)

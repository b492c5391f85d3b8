"""The terms on which a client takes part, which the server cannot talk down."""

from collections.abc import Iterable
from typing import Any

from secagg._checks import whole_number
from secagg.codecs.base import Codec
from secagg.crypto.identity import PUBLIC_KEY_BYTES, Identity, PublicIdentity
from secagg.errors import Refusal, UsageError
from secagg.protocol.messages import Invite
from secagg.protocol.round import checked_codec, checked_identities
from secagg.protocol.terms import Terms, plan_of, split_roster
from secagg.protocol.threat import MALICIOUS, MAX_CLIENTS, MIN_CLIENTS, Plan, Threat, plan


class Policy:
    """What a client demands of a round. Build it from the client's own configuration.

    `identities` are the peers that the client knows; the server may invite any subset of them, or
    with `fixed_roster` only all of them. Under a curious server they may be None. The codec, with
    its bound, clip and noise, is the client's own too: a server that could choose the bound
    could find a value by watching who refuses.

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
        min_contributors: int = MIN_CLIENTS,
        fixed_roster: bool = False,
    ) -> None:
        if not isinstance(threat, Threat):
            raise UsageError("threat must be Threat.malicious() or Threat.curious()")
        if identities is not None and not isinstance(identities, Iterable):
            raise UsageError("a policy's identities are a list of public identities, or None")
        self.identities = checked_identities(identities or ())
        if not self.identities and (threat.server == "malicious" or fixed_roster):
            raise UsageError("this policy needs the public identities of the client's peers")
        self.codec = checked_codec(codec)
        self.threat = threat
        self.min_contributors = whole_number("min_contributors", min_contributors, 2, MAX_CLIENTS)
        self.fixed_roster = fixed_roster
        self._known = frozenset(member.key for member in self.identities)

    def admit(self, invite: Invite, index: int, identity: Identity | None, context: bytes) -> Terms:
        """Return the terms of an invitation that meets this policy, or refuse it."""
        if index >= invite.clients:
            raise Refusal("the invitation gives this client no place in the round")
        if self.fixed_roster and invite.clients != len(self._known):
            raise Refusal("the round leaves out members of this client's fixed roster")
        if invite.malicious != (self.threat.server == "malicious"):
            raise Refusal(f"the round is not set up for a {self.threat.server} server")
        self._check_roster(invite, index, identity)
        if invite.codec != self.codec.description:
            raise Refusal(
                f"the round's codec is {invite.codec!a}, "
                f"but this client's is {self.codec.description!a}"
            )
        if invite.context != context:
            raise Refusal("the round's context differs from the one that this client computed")
        try:
            self._check_plan(invite, plan(invite.clients, self.threat))
            return Terms(invite, self.codec)
        except UsageError as error:
            raise Refusal(f"the round cannot work for this client: {error}") from None

    def _check_roster(self, invite: Invite, index: int, identity: Identity | None) -> None:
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

    def _check_plan(self, invite: Invite, wanted: Plan) -> None:
        if plan_of(invite) != wanted:
            raise Refusal(f"the round has {plan_of(invite)}; this client's threat needs {wanted}")
        assured = invite.clients - invite.dropouts
        if wanted.complete:
            assured = max(assured, invite.min_contributors)
        if assured < self.min_contributors:
            raise Refusal(
                f"the round could reveal a sum of {assured} inputs, "
                f"and this client's policy asks for {self.min_contributors}"
            )

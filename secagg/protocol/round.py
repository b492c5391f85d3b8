"""A round as its server describes it."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec.structs import asdict

from secagg._checks import whole_number
from secagg.codecs.base import MAX_CODEC_CHARS, Codec
from secagg.crypto import entropy
from secagg.crypto.identity import PublicIdentity
from secagg.errors import UsageError
from secagg.protocol.messages import Invite, Setup
from secagg.protocol.terms import Terms, context_digest
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS, Threat, checked_threat, plan

T = TypeVar("T")


class Round(Generic[T]):
    """The server's description of one lone round: who takes part, on what, against which threat.

    `roster` lists the clients' public identities; a client's index is its place there. Under a
    curious server a number of clients will do. `context` is whatever all clients must agree on,
    such as a hash of the model that they trained from: each computes it for itself. No sum of fewer
    than `min_contributors` inputs is revealed.

    The attribute `plan` holds the `Plan` that follows from these. Settings that cannot work
    together raise `UsageError`. Give the round to a `Server`, and make a new one for each sum.

    >>> import numpy as np, secagg
    >>> roster = [secagg.Identity.generate().public for _ in range(10)]
    >>> Round(roster, secagg.codecs.Sum(np.zeros(3), bound=8.0)).plan.threshold
    7
    """

    def __init__(
        self,
        roster: Iterable[PublicIdentity] | int,
        codec: Codec[T],
        *,
        threat: Threat = MALICIOUS,
        context: bytes = b"",
        min_contributors: int = MIN_CONTRIBUTORS,
    ) -> None:
        # A lone round that allows no dropout recovers nothing, so it runs as one of a series does.
        everyone = checked_threat(threat).server == "malicious" and threat.dropout == 0
        group = Group(roster, threat, min_contributors, series=everyone)
        self.roster, self.plan, self.threat = group.roster, group.plan, threat
        self.codec = checked_codec(codec)
        setup, hashed = group.new_setup(), context_digest(context)
        if not everyone:
            setup = Invite(**asdict(setup), codec=codec.description, context=hashed)
        self.terms = Terms(setup)
        self.terms.take_task(codec, hashed)


class Group:
    """The clients of a round or a series, and the plan for them."""

    def __init__(
        self,
        roster: Iterable[PublicIdentity] | int,
        threat: Threat,
        min_contributors: int,
        *,
        series: bool,
    ) -> None:
        self.roster = checked_identities(roster) if isinstance(roster, Iterable) else ()
        clients = len(self.roster) if isinstance(roster, Iterable) else roster
        self.plan = plan(clients, threat, series=series)
        if self.plan.malicious and not self.roster:
            raise UsageError("against a malicious server the roster must list public identities")
        if clients == 2 and min_contributors != 2:
            raise UsageError(
                "of a sum of two inputs, each party can work out the other's; if both accept "
                "that, both and the server set min_contributors=2"
            )
        # On a sparse graph no client sees the whole list, so only the plan can promise a minimum.
        most = self.plan.clients - (0 if self.plan.complete else self.plan.dropouts)
        self.min_contributors = whole_number("min_contributors", min_contributors, 2, most)

    def new_setup(self) -> Setup:
        return Setup(
            round_id=entropy.random_bytes(32),
            clients=self.plan.clients,
            roster=b"".join(identity.key for identity in self.roster if self.plan.malicious),
            malicious=self.plan.malicious,
            degree=self.plan.degree,
            threshold=self.plan.threshold,
            colluding=self.plan.colluding,
            dropouts=self.plan.dropouts,
            min_contributors=self.min_contributors,
        )


def checked_identities(identities: Iterable[PublicIdentity]) -> tuple[PublicIdentity, ...]:
    if not isinstance(identities, Iterable):
        kind = type(identities).__name__
        raise UsageError(f"a roster or committee is a list of public identities, not {kind}")
    roster = tuple(identities)
    for entry in roster:
        if not isinstance(entry, PublicIdentity):
            raise UsageError(
                f"a roster holds public identities (identity.public), not {type(entry).__name__}"
            )
    if len(set(roster)) < len(roster):
        raise UsageError("the roster lists an identity twice")
    return roster


def checked_codec(codec: Codec[T]) -> Codec[T]:
    if not isinstance(codec, Codec):
        raise UsageError(f"expected a codec from secagg.codecs, not {type(codec).__name__}")
    if len(codec.description) > MAX_CODEC_CHARS:
        raise UsageError(f"a codec's description may have at most {MAX_CODEC_CHARS} characters")
    return codec

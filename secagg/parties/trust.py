"""A node's settings, which come from its own config and never from the server's run or job."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Self

from secagg._checks import whole_number
from secagg._files import File, user_path
from secagg.codecs.base import Codec
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import UsageError
from secagg.parties.keyfiles import ledger_beside, read_identity, read_roster
from secagg.parties.rosters import OwnRoster
from secagg.parties.settings import stated_threat
from secagg.parties.signed_roster import SignedRoster
from secagg.privacy import Budget
from secagg.protocol.policy import Membership, Policy
from secagg.protocol.threat import MALICIOUS, MAX_CLIENTS, MIN_CONTRIBUTORS, Threat, checked_threat

_PREFIX = "secagg-"
_NUMBER = (int, float)
_KINDS: dict[str, tuple[type, ...]] = {
    "identity": (str,),
    "roster": (str,),
    "threat": (str,),
    "colluding": _NUMBER,
    "colluders": (int,),
    "dropout": _NUMBER,
    "ledger": (str,),
    "label": (str,),
    "committee": (str,),
    "min-senders": (int,),
    "max-values": (int,),
    "max-work": (int,),
    "max-norm": _NUMBER,
    "bits": (int,),
    "epsilon": _NUMBER,
    "delta": _NUMBER,
    "rounds": (int,),
    "min-contributors": _NUMBER,
    "fixed-roster": (bool,),
    "bound": _NUMBER,
    "clip": (bool,),
    "weight-key": (str,),
    "plain-queries": (str,),
}


def own_settings(node_config: Mapping[str, object], *names: str) -> dict[str, Any]:
    """Return those of `names` that the node config sets. A mistyped key must not go unheeded."""
    settings = {}
    for key, value in node_config.items():
        if not key.lower().startswith("secagg"):
            continue
        kinds = _KINDS.get(key.removeprefix(_PREFIX))
        if kinds is None:
            near = get_close_matches(key[len(_PREFIX) :].lower(), _KINDS, n=1, cutoff=0.75)
            advice = f"did you mean '{_PREFIX}{near[0]}'?" if near else "remove it"
            raise UsageError(f"the node config has {key!r}, which is not a setting; {advice}")
        if type(value) not in kinds:
            wanted, found = kinds[-1].__name__, type(value).__name__
            raise UsageError(f"{key} in the node config must be of type {wanted}, not {found}")
        settings[key.removeprefix(_PREFIX).replace("-", "_")] = value
    return {name: settings[name] for name in names if name in settings}


@dataclass(frozen=True)
class Trust:
    """A node's identity and settings: everything in its `Policy` but the codec, and its records.

    - `roster`, `threat`, `min_contributors` and `fixed_roster` are as in `Policy`.
    - `ledger` is the folder for the record of answered tasks, which a stated dropout needs. It also
      holds the budget of a codec with an epsilon, unless you give a `budget`.
    - Under a new `label` the node answers earlier tasks again.
    - With a `committee` the node is a `Sender`, and `min_senders` is as there. If its identity is
      on that committee it is also a committee member, and its `roster` lists the senders.

    >>> trust = Trust().configured({"secagg-threat": "curious", "secagg-min-contributors": 5})
    >>> trust.threat.server, trust.min_contributors
    ('curious', 5)
    """

    identity: Identity | None = None
    roster: Sequence[PublicIdentity] = ()
    threat: Threat = MALICIOUS
    min_contributors: int = MIN_CONTRIBUTORS
    fixed_roster: bool = False
    ledger: File | None = None
    budget: Budget | None = None
    committee: Sequence[PublicIdentity] = ()
    min_senders: int | None = None
    label: str = ""
    member_limits: Mapping[str, int] = field(default_factory=dict, hash=False)
    """`max_values` and `max_work`, as a `CommitteeMember` takes them."""
    roster_file: File | None = None
    """Where `roster` comes from, if it can change during a run."""

    def __post_init__(self) -> None:
        checked_threat(self.threat)
        fewest = whole_number("min_contributors", self.min_contributors, 2, MAX_CLIENTS)
        object.__setattr__(self, "min_contributors", fewest)

    def configured(self, node_config: Mapping[str, object]) -> Self:
        """Return a copy in which whatever the node config sets takes precedence.

        It reads the files that the config names. It raises `UsageError` if a key is mistyped, a
        file cannot be used, or the node lacks an identity or a roster that it needs.
        """
        files = own_settings(node_config, "identity", "roster", "committee")
        files = {name: user_path(path) for name, path in files.items()}
        changes = own_settings(
            node_config, "min_contributors", "min_senders", "fixed_roster", "ledger", "label"
        )
        limits = own_settings(node_config, "max_values", "max_work")
        changes["member_limits"] = {**self.member_limits, **limits}
        if path := files.get("identity"):
            changes["identity"] = read_identity(path)
            changes.setdefault("ledger", self.ledger or ledger_beside(path))
        if path := files.get("committee"):
            changes["committee"] = tuple(read_roster(path))
        shares = own_settings(node_config, "threat", "colluding", "colluders", "dropout")
        trust = dataclasses.replace(self, threat=stated_threat(self.threat, **shares), **changes)
        # A sender needs no roster, which may be very long.
        needs_roster = trust.serves or not trust.committee
        may_be_admitted = False
        if needs_roster and (path := files.get("roster", self.roster_file)):
            roster = OwnRoster(path, trust.ledger).current()
            trust = dataclasses.replace(trust, roster=tuple(roster), roster_file=path)
            may_be_admitted = isinstance(roster, SignedRoster)
        needs_identity = trust.committee or trust.threat.server == "malicious"
        if needs_identity and (trust.identity is None or (needs_roster and not trust.roster)):
            raise UsageError(
                "the node config needs secagg-identity and secagg-roster, the paths of this "
                "node's identity file and of the roster"
            )
        # The message at hand may bring the roster that admits it.
        return trust if may_be_admitted else trust._on_its_roster()

    def updated(self, relayed: str = "") -> Self:
        """Return a copy with the newest roster, given any signed one that the server `relayed`."""
        if self.roster_file is None:
            return self
        roster = OwnRoster(self.roster_file, self.ledger).current(relayed)
        return dataclasses.replace(self, roster=tuple(roster))._on_its_roster()

    def _on_its_roster(self) -> Self:
        needs_place = self.threat.server == "malicious" and not self.committee
        if needs_place and self.identity and self.identity.public not in self.roster:
            raise UsageError("this node's identity is not on its own roster")
        return self

    @property
    def serves(self) -> bool:
        """Whether the node is a member of its committee."""
        return self.identity is not None and self.identity.public in self.committee

    @property
    def membership(self) -> Membership:
        """The node's `Policy` without a codec, for the phases in which none is known yet."""
        return Membership(self.roster, **self._terms)

    def policy(self, codec: Codec[Any]) -> Policy:
        """Return the node's `Policy` for a round of `codec`."""
        return Policy(self.roster, codec, **self._terms)

    @property
    def _terms(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("threat", "min_contributors", "fixed_roster")}

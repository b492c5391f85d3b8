"""Whom a node trusts, from its node config. The run config is the server's, and is never read."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from flwr.app import UserConfig

from secagg._checks import whole_number
from secagg.codecs.base import Codec
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.drivers.keyfiles import read_identity, read_roster
from secagg.errors import UsageError
from secagg.protocol.policy import Policy
from secagg.protocol.threat import MALICIOUS, MAX_CLIENTS, MIN_CLIENTS, Threat

_PREFIX = "secagg-"
_NUMBER = (int, float)
_KINDS: dict[str, tuple[type, ...]] = {
    "identity": (str,),
    "roster": (str,),
    "threat": (str,),
    "colluding": _NUMBER,
    "dropout": _NUMBER,
    "min-contributors": _NUMBER,
    "fixed-roster": (bool,),
    "bound": _NUMBER,
    "precision": _NUMBER,
    "max-weight": _NUMBER,
    "clip": (bool,),
    "weight-key": (str,),
    "metric-bound": _NUMBER,
    "plain-queries": (str,),
}


def own_settings(node_config: UserConfig, *names: str) -> dict[str, Any]:
    """Return those of `names` that the node config sets. A mistyped key must not go unheeded."""
    settings = {}
    for key, value in node_config.items():
        if not key.lower().startswith("secagg"):
            continue
        kinds = _KINDS.get(key.removeprefix(_PREFIX))
        if kinds is None:
            nearest = get_close_matches(key[len(_PREFIX) :].lower(), _KINDS, n=1, cutoff=0)[0]
            raise UsageError(f"the node config has {key!r}; did you mean '{_PREFIX}{nearest}'?")
        if type(value) not in kinds:
            wanted, found = kinds[-1].__name__, type(value).__name__
            raise UsageError(f"{key} in the node config must be a {wanted}, not {found}")
        settings[key.removeprefix(_PREFIX).replace("-", "_")] = value
    return {name: settings[name] for name in names if name in settings}


@dataclass(frozen=True)
class Trust:
    """A node's identity, and the parts of its `Policy` other than the codec.

    >>> trust = Trust().configured({"secagg-threat": "curious", "secagg-min-contributors": 5})
    >>> trust.threat.server, trust.min_contributors
    ('curious', 5)
    """

    identity: Identity | None = None
    roster: Sequence[PublicIdentity] = ()
    threat: Threat = MALICIOUS
    min_contributors: int = MIN_CLIENTS
    fixed_roster: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.threat, Threat):
            raise UsageError("threat must be Threat.malicious() or Threat.curious()")
        fewest = whole_number("min_contributors", self.min_contributors, 2, MAX_CLIENTS)
        object.__setattr__(self, "min_contributors", fewest)

    def configured(self, node_config: UserConfig) -> Self:
        """Return a copy in which whatever the node config sets takes precedence."""
        changes = own_settings(
            node_config, "identity", "roster", "min_contributors", "fixed_roster"
        )
        if "identity" in changes:
            changes["identity"] = read_identity(Path(changes["identity"]).expanduser())
        if "roster" in changes:
            changes["roster"] = tuple(read_roster(Path(changes["roster"]).expanduser()))
        trust = dataclasses.replace(self, threat=self._threat(node_config), **changes)
        if trust.threat.server == "malicious":
            if trust.identity is None or not trust.roster:
                raise UsageError(
                    "the node config needs secagg-identity and secagg-roster, the paths of this "
                    "node's identity file and of the roster"
                )
            if trust.identity.public not in trust.roster:
                raise UsageError("this node's identity is not on its own roster")
        return trust

    def policy(self, codec: Codec[Any]) -> Policy:
        """Return the policy for a round of `codec`."""
        return Policy(
            self.roster,
            codec,
            threat=self.threat,
            min_contributors=self.min_contributors,
            fixed_roster=self.fixed_roster,
        )

    def _threat(self, node_config: UserConfig) -> Threat:
        shares = own_settings(node_config, "threat", "colluding", "dropout")
        server = shares.pop("threat", None)
        if server not in (None, "malicious", "curious"):
            raise UsageError(f"secagg-threat is 'malicious' or 'curious', not {server!r}")
        threat = {None: self.threat, "malicious": MALICIOUS, "curious": Threat.curious()}[server]
        if threat.server == "malicious" and "dropout" in shares:
            raise UsageError("secagg-dropout needs secagg-threat='curious'")
        return dataclasses.replace(threat, **shares)

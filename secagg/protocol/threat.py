"""What the user fears, and the protocol parameters that follow from it."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal, Self

from secagg._checks import is_number, whole_number
from secagg.errors import UsageError
from secagg.protocol.planner import sparse_parameters

MIN_CLIENTS = 3
MAX_CLIENTS = 10_000_000
MAX_DEGREE = 10_000

_MAX_FAULTY = Fraction(9, 10)


@dataclass(frozen=True)
class Threat:
    """Who may attack a round. Make one with `malicious` or `curious`.

    >>> plan(50, Threat.malicious()).threshold
    34
    """

    server: Literal["malicious", "curious"]
    colluding: float | None
    dropout: float | None

    def __post_init__(self) -> None:
        if self.server == "curious":
            if _share("colluding", self.colluding) + _share("dropout", self.dropout) > _MAX_FAULTY:
                raise UsageError("colluding + dropout must be at most 0.9")
        elif self.server != "malicious" or self.dropout is not None:
            raise UsageError("make a threat with Threat.malicious() or Threat.curious()")
        elif self.colluding is not None:
            _share("colluding", self.colluding)

    @classmethod
    def malicious(cls, colluding: float | None = None) -> Self:
        """The server may lie, helped by a `colluding` share of the round's clients.

        By default just under a third may collude and just under a third may drop out.
        """
        return cls("malicious", colluding, None)

    @classmethod
    def curious(cls, colluding: float = 0.05, dropout: float = 0.1) -> Self:
        """The server follows the protocol, but pools what it sees with a share of the clients."""
        return cls("curious", colluding, dropout)


MALICIOUS = Threat.malicious()


@dataclass(frozen=True)
class Plan:
    """The parameters of a round, from `plan`.

    >>> chosen = plan(10)
    >>> chosen.threshold, chosen.colluding, chosen.dropouts, chosen.honest
    (7, 3, 3, 4)
    """

    clients: int
    malicious: bool
    degree: int
    """Neighbours per client: `clients - 1` on the complete graph."""
    threshold: int
    """Shares that recover a secret."""
    colluding: int
    """Clients that may help the server."""
    dropouts: int
    """Clients that may drop out without ending the round."""

    @property
    def complete(self) -> bool:
        return self.degree == self.clients - 1

    @property
    def honest(self) -> int:
        """Inputs of honest clients that any revealed sum is sure to hold."""
        return self.clients - self.dropouts - self.colluding


def plan(clients: int, threat: Threat = MALICIOUS) -> Plan:
    """Choose the graph and the threshold that withstand `threat`.

    >>> chosen = plan(1_000, Threat.curious(colluding=0.05, dropout=0.05))
    >>> chosen.degree, chosen.threshold
    (30, 17)
    """
    if not isinstance(threat, Threat):
        raise UsageError("threat must be Threat.malicious() or Threat.curious()")
    return _plan(whole_number("the number of clients", clients, MIN_CLIENTS, MAX_CLIENTS), threat)


@lru_cache(maxsize=256)
def _plan(n: int, threat: Threat) -> Plan:
    if threat.colluding is None:
        colluding, threshold = (n - 1) // 3, 2 * n // 3 + 1
    else:
        colluding = math.floor(_share("colluding", threat.colluding) * n)
        threshold = (n + colluding) // 2 + 1
    if threat.server == "curious":
        dropouts = math.floor(_share("dropout", threat.dropout) * n)
        sparse = sparse_parameters(n, colluding, dropouts, MAX_DEGREE)
        if sparse is not None:
            return Plan(n, False, sparse.degree, sparse.threshold, colluding, dropouts)
        threshold = max(2, colluding + 1)
    if n - 1 > MAX_DEGREE:
        raise UsageError(
            f"{n:,} clients would each need more than {MAX_DEGREE:,} neighbours under this threat; "
            "use smaller groups, or Threat.curious() with lower shares"
        )
    return Plan(n, threat.server == "malicious", n - 1, threshold, colluding, n - threshold)


def _share(name: str, value: Any) -> Fraction:
    if not is_number(value) or not 0 <= value <= 0.9:
        raise UsageError(f"{name} is a share of the clients, from 0 to 0.9, not {value!r:.60}")
    # 0.29 of 100 is 29, though the float product falls just short of it.
    return Fraction(float(value)).limit_denominator(MAX_CLIENTS)

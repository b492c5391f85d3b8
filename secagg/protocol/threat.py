"""What the user fears, and the protocol parameters that follow from it."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, Literal, Self

import numpy as np

from secagg._checks import is_number, whole_number
from secagg.errors import UsageError
from secagg.protocol.planner import sparse_parameters

MIN_CONTRIBUTORS = 3
"""The default, because in a sum of two each party can work out the other's input."""
MAX_CLIENTS = 10_000_000
MAX_DEGREE = 10_000

_MAX_FAULTY = Fraction(9, 10)
_LONE_CURIOUS_DROPOUT = 0.1
_NOISED_DROPOUT = {"malicious": 0.33, "curious": _LONE_CURIOUS_DROPOUT}


def _checked_share(name: str, value: Any) -> float:
    # A NumPy float is taken as it prints, since float32(0.29) is too far from 0.29 to round to it.
    share = float(str(value)) if isinstance(value, np.floating) else value
    if not is_number(share) or not 0 <= share <= 0.9:
        raise UsageError(f"{name} is a share of the clients, from 0 to 0.9, not {value!r:.60}")
    return float(share)


def _exact(share: float | None) -> Fraction:
    # 0.29 of 100 is 29, though the float product falls just short of it.
    return Fraction(share or 0).limit_denominator(MAX_CLIENTS)


def _part(share: float | None, clients: int) -> int:
    return math.floor(_exact(share) * clients)


@dataclass(frozen=True)
class Threat:
    """Who may attack a round, and how many clients may drop out of it.

    Make one with `malicious` or `curious`, and give the same one to the server and to each client's
    `Policy`. Numbers that no round could withstand raise `UsageError`.

    Sums over different sets of clients give single inputs away. So a series needs every client in
    every sum, unless the threat states a `dropout`: the share of the clients that may be missing.

    >>> plan(50, Threat.malicious()).threshold, plan(50, Threat.malicious(), series=True).threshold
    (34, 50)
    """

    server: Literal["malicious", "curious"]
    colluding: float | None
    dropout: float | None
    colluders: int | None = None

    def __post_init__(self) -> None:
        if self.server not in ("malicious", "curious"):
            raise UsageError("make a threat with Threat.malicious() or Threat.curious()")
        curious = self.server == "curious"
        if self.colluders is not None:
            if curious or self.colluding is not None:
                raise UsageError(
                    "colluders, a number, takes the place of colluding against a malicious server"
                )
            count = whole_number("colluders", self.colluders, 0, MAX_DEGREE)
            object.__setattr__(self, "colluders", count)
        if curious or self.colluding is not None:
            object.__setattr__(self, "colluding", _checked_share("colluding", self.colluding))
        if self.dropout is not None:
            object.__setattr__(self, "dropout", _checked_share("dropout", self.dropout))
        if curious and _exact(self.colluding) + _exact(self._lone_dropout) > _MAX_FAULTY:
            raise UsageError("colluding + dropout must be at most 0.9")
        if not curious and _exact(self.dropout) >= 0.5:
            raise UsageError(
                "against a malicious server dropout must be below 0.5, or it could sum each half"
            )

    @classmethod
    def malicious(
        cls,
        colluding: float | None = None,
        *,
        colluders: int | None = None,
        dropout: float | None = None,
    ) -> Self:
        """Return the threat of a server that may lie, and that some of the clients may help.

        `colluding` is the share of the clients that may help it, by default just under a third. To
        let the server invite only part of a roster, give their number in `colluders` instead.

        `dropout` is the share that may drop out. In a lone round it is by default just under a
        third. A larger one leaves room for fewer colluders, because the colluders and twice the
        dropouts must together be fewer than the clients.
        """
        return cls("malicious", colluding, dropout, colluders)

    @classmethod
    def curious(cls, colluding: float = 0.05, dropout: float | None = None) -> Self:
        """Return the threat of a server that follows the protocol, but learns what it can.

        `colluding` is the share of the clients that tell it all that they know. `dropout` is the
        share that may drop out, which in a lone round is by default a tenth.
        """
        return cls("curious", colluding, dropout)

    @property
    def _lone_dropout(self) -> float:
        return _LONE_CURIOUS_DROPOUT if self.dropout is None else self.dropout


MALICIOUS = Threat.malicious()


@dataclass(frozen=True)
class Plan:
    """The parameters of a round, as `plan` derives them from a threat.

    >>> chosen = plan(10)
    >>> chosen.threshold, chosen.colluding, chosen.dropouts, chosen.honest
    (7, 3, 3, 4)
    """

    clients: int
    """How many clients are invited."""
    malicious: bool
    """Whether the round withstands a server that lies."""
    degree: int
    """How many others each client masks with."""
    threshold: int
    """How many shares recover a client's secret."""
    colluding: int
    """How many clients may help the server."""
    dropouts: int
    """How many clients may drop out without ending the round."""

    @property
    def complete(self) -> bool:
        """Whether every client masks with every other one."""
        return self.degree == self.clients - 1

    @property
    def honest(self) -> int:
        """How many inputs of honest clients any revealed sum is sure to hold."""
        return self.clients - self.dropouts - self.colluding


def plan(clients: int, threat: Threat = MALICIOUS, *, series: bool = False) -> Plan:
    """Return the `Plan` with which so many `clients` withstand `threat`.

    With `series`, it is the plan for a series rather than for a lone round. Raises `UsageError` if
    no round of this size can withstand the threat.

    >>> chosen = plan(1_000, Threat.curious(colluding=0.05, dropout=0.05))
    >>> chosen.degree, chosen.threshold
    (30, 17)
    """
    clients = whole_number("the number of clients", clients, 2, MAX_CLIENTS)
    choose = _malicious_plan if checked_threat(threat).server == "malicious" else _curious_plan
    chosen = choose(clients, threat, series)
    if chosen.degree > MAX_DEGREE:
        raise UsageError(
            f"{clients:,} clients would each need more than {MAX_DEGREE:,} neighbours under this "
            "threat; use smaller groups, or Threat.curious() with lower shares"
        )
    return chosen


def for_noised_sums(threat: Threat) -> Threat:
    """Give `threat` a lone round's dropout if it states none: noise protects among any clients."""
    stated = threat.dropout is not None
    return threat if stated else replace(threat, dropout=_NOISED_DROPOUT[threat.server])


def checked_threat(threat: Threat) -> Threat:
    if not isinstance(threat, Threat):
        raise UsageError("threat must be Threat.malicious() or Threat.curious()")
    return threat


def _malicious_plan(n: int, threat: Threat, series: bool) -> Plan:
    colluding = threat.colluders if threat.colluding is None else _part(threat.colluding, n)
    if threat.colluders is not None and n < threat.colluders + 2:
        raise UsageError(f"{threat.colluders:,} colluders among {n:,} clients leave no one to hide")
    if series or threat.dropout is not None:
        dropouts = _part(threat.dropout, n)
        room = n - 2 * dropouts - 1
        colluding = min((n - 1) // 3, room) if colluding is None else colluding
        if colluding > room:
            raise UsageError(
                f"{dropouts:,} dropouts among {n:,} clients leave room for {room:,} colluders, "
                f"not {colluding:,}; lower one or the other"
            )
        threshold = n - dropouts
    elif colluding is None:
        colluding, threshold = (n - 1) // 3, 2 * n // 3 + 1
    else:
        threshold = (n + colluding) // 2 + 1
    return Plan(n, True, n - 1, threshold, colluding, n - threshold)


@lru_cache(maxsize=256)
def _curious_plan(n: int, threat: Threat, series: bool) -> Plan:
    colluding = _part(threat.colluding, n)
    dropouts = _part(threat.dropout if series else threat._lone_dropout, n)
    sparse = sparse_parameters(n, colluding, dropouts, MAX_DEGREE)
    degree, threshold = sparse or (n - 1, max(2, colluding + 1))
    if series and not dropouts:
        threshold = degree if sparse else n
    elif not series and not sparse:
        dropouts = n - threshold
    return Plan(n, False, degree, threshold, colluding, dropouts)

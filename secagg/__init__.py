"""Secure aggregation: a server learns the sum, mean or union of its clients' values, and no more.

`secure_sum` and its siblings simulate a round in one process. `Client` and `Server` deploy one.
"""

from secagg import codecs
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.drivers.in_process import Simulation, ideal_sum, simulate
from secagg.drivers.shortcuts import secure_histogram, secure_mean, secure_sum, secure_union
from secagg.errors import (
    BadMessage,
    CapacityExceeded,
    CorruptRound,
    InputError,
    MissingExtra,
    PeerError,
    Refusal,
    RoundAborted,
    SecAggError,
    TooFewClients,
    UsageError,
)
from secagg.protocol.client import Client
from secagg.protocol.framing import MAX_FRAME_BYTES
from secagg.protocol.messages import Phase
from secagg.protocol.policy import Policy
from secagg.protocol.round import Round
from secagg.protocol.server import Result, Server
from secagg.protocol.threat import Plan, Threat, plan

__all__ = [
    "MAX_FRAME_BYTES",
    "BadMessage",
    "CapacityExceeded",
    "Client",
    "CorruptRound",
    "Identity",
    "InputError",
    "MissingExtra",
    "PeerError",
    "Phase",
    "Plan",
    "Policy",
    "PublicIdentity",
    "Refusal",
    "Result",
    "Round",
    "RoundAborted",
    "SecAggError",
    "Server",
    "Simulation",
    "Threat",
    "TooFewClients",
    "UsageError",
    "codecs",
    "ideal_sum",
    "plan",
    "secure_histogram",
    "secure_mean",
    "secure_sum",
    "secure_union",
    "simulate",
]

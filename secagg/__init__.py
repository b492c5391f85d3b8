"""Secure aggregation: a server learns the sum, mean or union of its clients' values, and no more.

`secure_sum` and its siblings simulate a round in one process. To deploy a lone round, use `Client`
and `Server`. For round after round, each client keeps a `Member` and the server a `Series`. In a
committee round, where up to millions of senders each speak once, the parties are `Sender`,
`CommitteeMember` and `CommitteeServer`.
"""

from secagg import codecs, privacy
from secagg._files import replace_file, write_new
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.drivers.in_process import Simulation, ideal_committee_sum, ideal_sum, simulate
from secagg.drivers.shortcuts import secure_histogram, secure_mean, secure_sum, secure_union
from secagg.drivers.waiting import run_patiently
from secagg.errors import (
    BadMessage,
    BudgetSpent,
    CapacityExceeded,
    CorruptRound,
    InputError,
    MissingExtra,
    PeerError,
    RangeTooSmall,
    Reason,
    Refusal,
    RoundAborted,
    SecAggError,
    TooFewClients,
    UsageError,
)
from secagg.parties.admission import task_context
from secagg.parties.keyfiles import read_identity, read_roster
from secagg.parties.member import Member
from secagg.parties.rosters import OwnRoster
from secagg.parties.sender import Sender
from secagg.parties.turns import Turns
from secagg.privacy import Budget, Privacy
from secagg.protocol.client import Client
from secagg.protocol.committee.intake import Upload
from secagg.protocol.committee.member import CommitteeMember
from secagg.protocol.committee.server import CommitteeServer
from secagg.protocol.committee.terms import SenderRoster
from secagg.protocol.framing import MAX_FRAME_BYTES
from secagg.protocol.messages import Phase
from secagg.protocol.policy import Policy
from secagg.protocol.result import Result
from secagg.protocol.round import Round
from secagg.protocol.series import Series, SeriesRound
from secagg.protocol.server import Server
from secagg.protocol.threat import Plan, Threat, plan

__all__ = [
    "MAX_FRAME_BYTES",
    "BadMessage",
    "Budget",
    "BudgetSpent",
    "CapacityExceeded",
    "Client",
    "CommitteeMember",
    "CommitteeServer",
    "CorruptRound",
    "Identity",
    "InputError",
    "Member",
    "MissingExtra",
    "OwnRoster",
    "PeerError",
    "Phase",
    "Plan",
    "Policy",
    "Privacy",
    "PublicIdentity",
    "RangeTooSmall",
    "Reason",
    "Refusal",
    "Result",
    "Round",
    "RoundAborted",
    "SecAggError",
    "Sender",
    "SenderRoster",
    "Series",
    "SeriesRound",
    "Server",
    "Simulation",
    "Threat",
    "TooFewClients",
    "Turns",
    "Upload",
    "UsageError",
    "codecs",
    "ideal_committee_sum",
    "ideal_sum",
    "plan",
    "privacy",
    "read_identity",
    "read_roster",
    "replace_file",
    "run_patiently",
    "secure_histogram",
    "secure_mean",
    "secure_sum",
    "secure_union",
    "simulate",
    "task_context",
    "write_new",
]

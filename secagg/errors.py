"""The library's errors. The class says whose fault it was, and no message holds a secret."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import Self


class Silence(str):
    """A reason for a lost place that means only that the client is away, and may come back."""


class Reason(StrEnum):
    """Why a client gives no answer. It is all that the server is told, and what code branches on.

    The text of the client's error may hold a path or a setting, so it stays in the client's log.

    >>> Reason("budget-spent").sentence
    'the round does not fit what is left of its privacy budget'
    """

    sentence: str
    """What the server's operator is told of that client."""

    def __new__(cls, code: str, sentence: str = "") -> Self:
        reason = str.__new__(cls, code)
        reason._value_, reason.sentence = code, sentence
        return reason

    FAILED = "failed", "it has nothing to send; only its own log says why"
    MISCONFIGURED = (
        "misconfigured",
        "its secagg settings are wrong, or it cannot use its identity, roster, ledger or other "
        "files; its own log says which",
    )
    MISSING_EXTRA = "missing-extra", "it lacks an extra of secagg; its own log names it"
    BAD_MESSAGE = (
        "bad-message",
        "the request is malformed or out of turn; do both sides run the same version of secagg?",
    )
    PLAIN_REQUEST = (
        "plain-request",
        "it requires secure aggregation, and refuses a request that it would answer in the clear",
    )
    REFUSED = (
        "refused",
        "it refuses the round, whose clients, threat, codec or task are not the ones that it "
        "expects; its own log says which",
    )
    REPEATED_TASK = (
        "repeated-task",
        "it has answered the same task before; to repeat a run on purpose, each client sets a new "
        "secagg-label",
    )
    BUDGET_SPENT = "budget-spent", "the round does not fit what is left of its privacy budget"
    NO_EVALUATION = (
        "no-evaluation",
        "with an epsilon it sends only noised changes, and so no evaluation",
    )
    OPEN_LOGS = (
        "open-logs",
        "others could read its logs; it must turn allow_log_streaming off, deny shell_commands and "
        "show_errors in its authorization.json, and restart",
    )
    BYPASS = (
        "bypass",
        "the job could send its results in the clear, through another executor, an external "
        "process or ConvertToFedEvent",
    )
    OTHER_ROSTER = (
        "other-roster",
        "it refuses the server's signed roster, which is older than its own, or is not from its "
        "authority and consortium",
    )
    ABSENT = "absent", Silence("not there when the round began")
    UNPREPARED = "unprepared", Silence("has lost its prepared keys, as after a restart")


class SecAggError(Exception):
    """Root of every error that the library raises.

    >>> import secagg
    >>> try:
    ...     secagg.secure_sum([1.0])
    ... except SecAggError as error:
    ...     print(error)
    the number of clients must be a whole number from 2 to 10,000,000, not 1
    """

    culprit: int | None = None
    """The index of the client that is sure to be at fault, or None if the server cannot tell."""

    reason: Reason = Reason.FAILED
    """What a client that raises this may tell the server."""

    def because(self, reason: Reason) -> Self:
        """Set `reason` and return this error, so that the call can stand in a `raise`."""
        self.reason = reason
        return self

    def blaming(self, culprit: int | None) -> Self:
        """Set `culprit` and return this error, so that the call can stand in a `raise`."""
        self.culprit = culprit
        return self


class UsageError(SecAggError):
    """The caller's fault: an impossible setting, or a call at the wrong time.

    >>> import secagg
    >>> secagg.Threat.curious(colluding=0.5, dropout=0.5)
    Traceback (most recent call last):
    secagg.errors.UsageError: colluding + dropout must be at most 0.9
    """

    reason = Reason.MISCONFIGURED


class InputError(UsageError):
    """The caller's fault: a value does not fit its codec. Nothing of it has been sent.

    >>> import secagg
    >>> secagg.secure_sum([{"loss": 1.0}, {"loss": 2.0}, {"loss": float("nan")}])
    Traceback (most recent call last):
    secagg.errors.InputError: client 2: tensor 'loss' holds NaN or infinity
    """

    reason = Reason.FAILED


class MissingExtra(UsageError, ImportError):
    """A feature needs an optional dependency that is not installed. The message names the extra.

    >>> print(MissingExtra("Noise", "noise"))
    Noise needs an extra: pip install '.[noise]' in secagg's source folder
    """

    reason = Reason.MISSING_EXTRA

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs an extra: pip install '.[{extra}]' in secagg's source folder"
        )
        self._arguments = (feature, extra)

    def __reduce__(self) -> tuple[type["MissingExtra"], tuple[str, str]]:
        return type(self), self._arguments


class PeerError(SecAggError):
    """The other side's fault. On a server, the client at fault loses its place, and the rest go on.

    >>> import secagg
    >>> round = secagg.Round(3, secagg.codecs.Sum(0.0), threat=secagg.Threat.curious())
    >>> server = secagg.Server(round)
    >>> try:
    ...     server.receive(0, b"junk")
    ... except PeerError:
    ...     print(sorted(server.waiting))
    [1, 2]
    """


class BadMessage(PeerError):
    """A message is malformed, damaged, out of turn or from another round.

    >>> import secagg
    >>> policy = secagg.Policy(None, secagg.codecs.Sum(0.0), threat=secagg.Threat.curious())
    >>> secagg.Client(None, policy).respond(b"junk")
    Traceback (most recent call last):
    secagg.errors.BadMessage: a message is cut short
    """

    reason = Reason.BAD_MESSAGE


class Refusal(PeerError):
    """A client will not go on: the server broke the protocol or the client's policy.

    >>> import secagg
    >>> me, codec = secagg.Identity.generate(), secagg.codecs.Sum(0.0)
    >>> weaker = secagg.Server(secagg.Round(3, codec, threat=secagg.Threat.curious()))
    >>> secagg.Client(me, secagg.Policy([me.public], codec)).respond(weaker.request(0))
    Traceback (most recent call last):
    secagg.errors.Refusal: the round is not set up for a malicious server
    """

    reason = Reason.REFUSED


class BudgetSpent(Refusal):
    """A round would take a client past its privacy budget. Nothing has been charged or sent.

    >>> import secagg
    >>> secagg.Budget(None, epsilon=2, delta=1e-6).charge(b"round", rho=1.0)
    Traceback (most recent call last):
    secagg.errors.BudgetSpent: the round does not fit the budget of epsilon 2 at delta 1e-06
    """

    reason = Reason.BUDGET_SPENT


class RoundAborted(SecAggError):
    """The round has ended without a result. A client cannot tell this from a server's lie.

    >>> import secagg
    >>> secagg.secure_mean([1.0, 2.0, 3.0], weights=[0, 0, 0], max_weight=10)
    Traceback (most recent call last):
    secagg.errors.RoundAborted: the included clients all have weight 0, so there is no mean
    """

    dropped: Mapping[int, str] = MappingProxyType({})
    """Why each client lost its place in the round, by its index. That need not be its fault."""

    awaited: tuple[str, ...] = ()
    """The names of those who were away, if the server could wait for them and then try again."""

    exhausted: bool = False
    """Whether the round has been repeated as often as its clients allow, so that no wait helps."""


class TooFewClients(RoundAborted):
    """More clients dropped out than the threat model allows.

    >>> import secagg
    >>> secagg.secure_sum([1.0, 2.0, 3.0], drop={0: "input"})
    Traceback (most recent call last):
    secagg.errors.TooFewClients: only 2 clients sent an input; 3 are needed
    """


class CorruptRound(RoundAborted):
    """A client dealt false shares or masked wrongly, so the sum cannot be trusted.

    Catch it with the other aborts:

    >>> issubclass(CorruptRound, RoundAborted)
    True
    """


class RangeTooSmall(RoundAborted):
    """A `ModelMean` chose too small a range for the result, and the round could not be repeated.

    The series uses a wide range in its next round, so training can go on from the same model.

    >>> issubclass(RangeTooSmall, RoundAborted)
    True
    """


class CapacityExceeded(RoundAborted):
    """A union has more items than its sketch was sized for, and needs a larger capacity.

    >>> import secagg
    >>> secagg.secure_union([{"a"}, {"b"}, {"c"}], capacity=2)
    Traceback (most recent call last):
    secagg.errors.CapacityExceeded: the union does not fit a sketch of capacity 2
    """

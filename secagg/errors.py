"""The library's errors. The class says whose fault it was, and no message holds a secret."""


class SecAggError(Exception):
    """Root of every error that the library raises."""


class UsageError(SecAggError):
    """The caller's fault: an impossible setting, or a call at the wrong time."""


class InputError(UsageError):
    """The caller's fault: a value does not fit its codec. Nothing of it has been sent."""


class MissingExtra(UsageError, ImportError):
    """A feature needs an optional part of the distribution."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f"{feature} needs an extra: pip install 'secagg[{extra}]'")
        self._arguments = (feature, extra)

    def __reduce__(self) -> tuple[type["MissingExtra"], tuple[str, str]]:
        return type(self), self._arguments


class PeerError(SecAggError):
    """The other side's fault. On a server it costs the sender's place, and the round goes on."""


class BadMessage(PeerError):
    """A message is malformed, damaged, out of turn or from another round."""


class Refusal(PeerError):
    """A client will not go on: the server broke the protocol or the client's policy."""


class RoundAborted(SecAggError):
    """The round has ended without a result. A client cannot tell this from a server's lie."""


class TooFewClients(RoundAborted):
    """More clients dropped out than the threat model allows."""


class CorruptRound(RoundAborted):
    """A client dealt false shares or masked wrongly, so the sum cannot be trusted."""


class CapacityExceeded(RoundAborted):
    """A union has more items than its sketch was sized for."""

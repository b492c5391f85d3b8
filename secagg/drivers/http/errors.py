"""The errors that only a network has."""

from secagg.errors import PeerError


class Disconnected(PeerError):
    """The server cannot be reached or trusted, or has ended this client's session.

    A `Session` is over after this error. A `Courier` may be asked to send again.

    >>> issubclass(Disconnected, PeerError)
    True
    """


class NotAdmitted(Disconnected):
    """The server does not accept this identity, or no longer does, so trying again will not help.

    >>> issubclass(NotAdmitted, Disconnected)
    True
    """


class Finished(Disconnected):
    """The server has no more rounds."""


class ErrorResponse(Disconnected):
    """An HTTP error. An endpoint raises it to refuse a request, and the client raises it again.

    Code branches on `cause`, a short name. The text is for people, and must hold no secret.
    """

    def __init__(self, status: int, cause: str, text: str) -> None:
        super().__init__(text)
        self.status, self.cause = status, cause

    def copy(self) -> "ErrorResponse":
        """Return it without a traceback, which would keep every request that met it in memory."""
        return ErrorResponse(self.status, self.cause, str(self))


def not_admitted(text: str = "this identity is not on the server's roster") -> ErrorResponse:
    """Return the response on which a client raises `NotAdmitted`."""
    return ErrorResponse(403, "not-admitted", text)


def failed() -> ErrorResponse:
    """Answer for a fault in the server, whose details stay in its log."""
    return ErrorResponse(500, "failed", "the server failed; its log says why")


def finished() -> ErrorResponse:
    """Return the response on which a client raises `Finished`."""
    return ErrorResponse(410, "finished", "the server has finished")


def busy(text: str, cause: str = "busy") -> ErrorResponse:
    """Return the response on which a client pauses and asks again, however often it comes."""
    return ErrorResponse(429, cause, text)

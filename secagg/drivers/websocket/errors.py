"""The errors that only a network has."""

from secagg.errors import PeerError


class Disconnected(PeerError):
    """The server cannot be reached or trusted, or has ended this client's connection.

    >>> issubclass(Disconnected, PeerError)
    True
    """


class NotAdmitted(Disconnected):
    """The server does not accept this identity, or no longer does.

    >>> issubclass(NotAdmitted, Disconnected)
    True
    """

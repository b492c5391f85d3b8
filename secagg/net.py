"""Secure aggregation over a network, for projects with no framework. Needs the `net` extra.

In a committee round the server is a `CommitteeHub`, and each sender has a `Courier`. In any other
round the server is a `Hub`, and each client has a `Session`:

>>> import asyncio, numpy as np, secagg, secagg.net
>>> identities = [secagg.Identity.generate() for _ in range(3)]
>>> roster = [identity.public for identity in identities]
>>> codec = secagg.codecs.Sum(np.zeros(2), bound=8.0)
>>> async def client(url, identity):
...     async with secagg.net.Session(url, identity) as session:
...         offer = await session.next_offer()
...         await offer.contribute(secagg.Policy(roster, codec), np.ones(2))
>>> async def main():
...     async with secagg.net.Hub(roster, port=0) as hub:
...         clients = [client(hub.url, identity) for identity in identities]
...         result, *_ = await asyncio.gather(hub.run(codec), *clients)
...     return result.value
>>> asyncio.run(main())
array([3., 3.])
"""

import pkgutil
from typing import TYPE_CHECKING

from secagg.drivers.http.committee.admission import admission_hook
from secagg.drivers.http.committee.courier import Call, Courier
from secagg.drivers.http.committee.member import serve_as_member
from secagg.drivers.http.errors import Disconnected, NotAdmitted
from secagg.drivers.http.limits import Limits
from secagg.drivers.http.reports import Progress, Receipt
from secagg.drivers.http.series.offer import Offer
from secagg.drivers.http.series.session import Session

if TYPE_CHECKING:
    from secagg.drivers.http.committee.hub import CommitteeHub
    from secagg.drivers.http.series.hub import Hub
else:
    _HUBS = {"CommitteeHub": "committee", "Hub": "series"}

    def __getattr__(name: str) -> type:
        """Import a hub at its first use, so that a client loads no web server and no database."""
        if name not in _HUBS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"secagg.drivers.http.{_HUBS[name]}.hub:{name}")

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "Call",
    "CommitteeHub",
    "Courier",
    "Disconnected",
    "Hub",
    "Limits",
    "NotAdmitted",
    "Offer",
    "Progress",
    "Receipt",
    "Session",
    "admission_hook",
    "serve_as_member",
]

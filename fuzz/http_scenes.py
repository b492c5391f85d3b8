"""Whole rounds between a real hub and real parties, whose requests go to its app with no socket."""

import asyncio
from contextlib import asynccontextmanager
from functools import partial

import numpy as np

import secagg
from secagg import net
from secagg.privacy import MemoryLedger

URL = "http://127.0.0.1"
MEMBERS, CLIENTS = ([secagg.Identity.generate() for _ in range(count)] for count in (2, 4))
COMMITTEE, ROSTER = [me.public for me in MEMBERS], [me.public for me in CLIENTS]
IDENTITIES = {me.public.key.hex(): me for me in MEMBERS + CLIENTS}
PAYLOAD = b"a model"

_EXACT = secagg.codecs.Sum(np.zeros(4, np.int32))
# Only noised sums are proved. This noise changes a count with a chance of about 10^-18.
_PROVED = secagg.codecs.Histogram(4, 1, noise=secagg.codecs.Skellam(1e-9))


def is_right(result):
    """Client i adds 1 in place i."""
    counts = result.value
    if isinstance(counts, np.ndarray):
        counts = dict(enumerate(counts))
    return {i: n for i, n in counts.items() if n} == dict.fromkeys(result.included, 1)


def _input(codec, place):
    return {place: 1} if codec is _PROVED else np.eye(4, dtype=np.int32)[place]


@asynccontextmanager
async def _committee(codec, roster):
    """Yield the hub's app, the server's work and the other parties' work."""

    def admit(who, headers):
        return str(who) if who in ROSTER else None

    def send(place):
        courier = net.Courier(URL, CLIENTS[place], COMMITTEE, min_senders=2, ledger=MemoryLedger())
        return courier.send(codec, _input(codec, place))

    downloads = {"model": (PAYLOAD, 60)}.get
    async with net.CommitteeHub(
        COMMITTEE, roster, port=None, admit=admit, downloads=downloads
    ) as hub:
        members = [net.serve_as_member(URL, me, roster, ledger=MemoryLedger()) for me in MEMBERS]
        server = hub.run(codec, min_senders=2, wanted=2, payload=PAYLOAD)
        yield hub.app, server, [*members, send(0), send(1)]
        # The committee members have been stopped, so the hub need not wait to see them off.
        hub._worker.present_until.clear()


@asynccontextmanager
async def _series(dropout):
    threat = secagg.Threat.malicious(dropout=dropout)
    policy = secagg.Policy(ROSTER, _EXACT, threat=threat)

    async def take_part(place):
        async with net.Session(URL, CLIENTS[place], ledger=MemoryLedger()) as session:
            offer = await session.next_offer()
            await offer.contribute(policy, _input(_EXACT, place))
            await asyncio.Event().wait()

    async with net.Hub(ROSTER, port=None, limits=net.Limits(reconnect=100, grace=100)) as hub:
        server = hub.run(_EXACT, threat=threat, payload=PAYLOAD, patience=0)
        yield hub.app, server, list(map(take_part, range(len(CLIENTS))))
        # A client that was stopped may have left its session open, and the hub would wait for it.
        for client in hub._board.clients.values():
            client.close_session()


SCENES = [
    partial(_committee, _EXACT, ROSTER),
    partial(_committee, _PROVED, ROSTER),
    partial(_series, None),
    partial(_series, 0.25),
]

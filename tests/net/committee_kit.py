"""A committee in one process, and a sender that makes its requests by hand."""

import asyncio
import hashlib
from contextlib import asynccontextmanager

import httpx
import msgspec

import secagg
from secagg.codecs import Sum
from secagg.drivers.http.committee.wire import CallBody
from secagg.drivers.http.signing import signed_headers
from secagg.net import CommitteeHub, Courier, Limits, serve_as_member
from secagg.parties.admission import task_context
from secagg.privacy import MemoryLedger
from tests.proofs.kit import Lanes

MEMBERS = [secagg.Identity.generate() for _ in range(2)]
SENDERS = [MEMBERS[0], *(secagg.Identity.generate() for _ in range(4))]
COMMITTEE, ROSTER = [me.public for me in MEMBERS], [me.public for me in SENDERS]
CODEC, PROVED, CONTEXT = Sum(0), Lanes(16), task_context(b"", b"")


class Clock:
    """A hub's clock, which only the test moves."""

    def __init__(self):
        self.now, self._readings = 0.0, 0

    def __call__(self):
        self._readings += 1
        return self.now

    async def advance(self, seconds):
        """Move it while a list is open. The hub has stored one reading when it takes the next."""
        await self._read_twice()
        self.now += seconds
        await self._read_twice()

    async def _read_twice(self):
        before = self._readings
        while self._readings < before + 2:
            await asyncio.sleep(0.01)


@asynccontextmanager
async def committee(members=MEMBERS, roster=ROSTER, limits=None, state=None, **options):
    limits = Limits(**limits or {})
    hub = CommitteeHub(COMMITTEE, roster, port=0, limits=limits, **options)
    async with hub, serving(hub.url, members, roster, state):
        yield hub


@asynccontextmanager
async def serving(url, members=MEMBERS, roster=ROSTER, state=None):
    def serve(me):
        folder = state and state / f"member-{MEMBERS.index(me)}"
        return asyncio.create_task(serve_as_member(url, me, roster, state=folder))

    tasks = list(map(serve, members))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]


def courier(hub, place, **options):
    me = SENDERS[place] if isinstance(place, int) else place
    options = {"min_senders": 1, "ledger": MemoryLedger(), **options}
    return Courier(getattr(hub, "url", hub), me, COMMITTEE, **options)


def start(hub, codec=CODEC, **options):
    return asyncio.create_task(hub.run(codec, **{"min_senders": 1, **options}))


class ByHand:
    """A sender that makes each request once, and returns the raw response."""

    def __init__(self, url, me):
        self.url, self.me = url, me

    async def ask(self, method, target, body=b"", wait=5):
        digest = hashlib.sha256(body).digest()
        headers = signed_headers(self.me, "127.0.0.1", method, target, digest)
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
            headers["prefer"] = f"wait={wait}"
            return await client.request(method, self.url + target, headers=headers, content=body)

    async def fetch(self):
        response = await self.ask("GET", "/calls/default")
        self.call = msgspec.json.decode(response.content, type=CallBody)
        self.round = f"/rounds/{self.call.round}"
        return self

    async def place(self):
        response = await self.ask("POST", f"{self.round}/place")
        self.ticket = response.json().get("ticket", getattr(self, "ticket", ""))
        return outcome_of(response)

    def message(self, codec, value):
        sender = secagg.Sender(self.me, COMMITTEE, min_senders=1, ledger=MemoryLedger())
        return sender.respond(self.call.call, codec, lambda: value, context=CONTEXT)

    async def upload(self, message, wait=5):
        target = f"{self.round}/upload?ticket={self.ticket}"
        return outcome_of(await self.ask("POST", target, message, wait))


async def placed(hub, place):
    me = SENDERS[place] if isinstance(place, int) else place
    sender = await ByHand(hub.url, me).fetch()
    # On a loaded machine a member may count as away, or SQLite as locked, for a moment.
    while (outcome := await sender.place()) in [(429, "no-room"), (503, "no-storage")]:
        await asyncio.sleep(0.02)
    assert outcome == "placed"
    return sender


def outcome_of(response):
    body = response.json()
    return body["standing"] if response.is_success else (response.status_code, body["cause"])

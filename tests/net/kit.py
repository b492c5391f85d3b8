"""Certificates, a relay that can fail, and parties that speak the wire by hand."""

import asyncio
import datetime
import hashlib
import ipaddress
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from socket import create_server

import httpx
import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import secagg
from secagg.drivers.http import tls
from secagg.drivers.http.listener import Listener
from secagg.drivers.http.series import wire
from secagg.drivers.http.signing import signed_headers
from secagg.net import Hub, Limits, Session
from secagg.protocol.framing import read_frames

LOOPBACK = "127.0.0.1"
PATIENT = Limits(reconnect=100, grace=100)


def make_certificate(folder, name="hub"):
    """Write a self-signed certificate for 127.0.0.1; return its path and its key's."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address(LOOPBACK))
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address, x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, paths = serialization.Encoding.PEM, (folder / f"{name}.pem", folder / f"{name}-key.pem")
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return paths


class Relay:
    """A loopback hop in front of a hub. `on_data(upward, size)` is called before data moves on."""

    def __init__(self, hub_url, *, tls_down=None, tls_up=None):
        self._scheme, port = hub_url.split(":")[0], hub_url.rsplit(":", 1)[1]
        self._port, self._tls_down, self._tls_up = int(port), tls_down, tls_up
        self._writers, self._tasks = set(), set()
        self.on_data = lambda upward, size: None
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.connections = self.uploaded = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._carry, LOOPBACK, 0, ssl=self._tls_down)
        scheme = "https" if self._tls_down else self._scheme
        self.url = f"{scheme}://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        self.flowing.set()
        await asyncio.gather(*self._tasks)

    def cut(self):
        while self._writers:
            if not (writer := self._writers.pop()).is_closing():
                writer.transport.abort()

    async def _carry(self, reader, writer):
        self.connections += 1
        self._tasks.add(asyncio.current_task())
        ends = {writer}
        with suppress(OSError):
            far_reader, far = await asyncio.open_connection(LOOPBACK, self._port, ssl=self._tls_up)
            ends.add(far)
            self._writers |= ends
            await asyncio.gather(
                self._pump(reader, far, True), self._pump(far_reader, writer, False)
            )
        writer.close()
        self._writers -= ends
        self._tasks.remove(asyncio.current_task())

    async def _pump(self, reader, writer, upward):
        with suppress(OSError):
            while data := await reader.read(2**16):
                self.uploaded += upward * len(data)
                self.on_data(upward, len(data))
                await self.flowing.wait()
                if writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()
        writer.close()


class ByHand:
    """Signs whatever it is given, and sends it once."""

    def __init__(self, client, identity):
        self.client, self._identity, self.session = client, identity, None

    def build(self, method, target, body=b"", wait=0):
        digest = hashlib.sha256(body).digest()
        with suppress(secagg.BadMessage):
            digest = wire.digest_of([frame.checksum for frame in read_frames(body)])
        headers = signed_headers(self._identity, LOOPBACK, method, target, digest)
        headers["prefer"] = f"wait={wait}"
        return self.client.build_request(method, target, content=body, headers=headers)

    async def send(self, method, target, body=b"", wait=0):
        return await self.client.send(self.build(method, target, body, wait))

    async def open(self):
        self.session = (await self.send("POST", wire.SESSION)).json()["session"]
        (await self.send("PUT", wire.Query(self.session).at(wire.SESSION))).raise_for_status()

    async def hear(self, round=0, step=0):
        target = wire.Heard(self.session, round, step).at(wire.NEWS)
        while (response := await self.send("GET", target, wait=5)).status_code == 204:
            pass
        return wire.read_news([response.raise_for_status().content])

    async def reply(self, round, step, part, body):
        target = wire.Part(self.session, round, step, part).at(wire.REPLY)
        return outcome_of(await self.send("POST", target, body))


def outcome_of(response):
    return response.status_code, response.json()["cause"] if response.is_error else None


@asynccontextmanager
async def by_hand(url, identity, *, ca=None, opens=True):
    verify = tls.client_context(ca) if ca else False
    async with httpx.AsyncClient(base_url=url, verify=verify, trust_env=False, timeout=60) as raw:
        party = ByHand(raw, identity)
        if opens:
            await party.open()
        yield party


@asynccontextmanager
async def serving(app):
    """Serve any ASGI app on loopback, and give its address."""
    listener = Listener(LOOPBACK, 0, None, None, False, Limits())
    await listener.open(app)
    try:
        yield listener.url
    finally:
        await listener.close()


class Group:
    """Identities with integer inputs, in which client i holds 10^i everywhere."""

    def __init__(self, clients=4, size=3, dropout=None):
        self.identities = [secagg.Identity.generate() for _ in range(clients)]
        self.roster = [identity.public for identity in self.identities]
        self.values = [np.full(size, 10**i, np.int32) for i in range(clients)]
        self.codec = secagg.codecs.Sum(self.values[0])
        self.threat = secagg.Threat.malicious(dropout=dropout)
        self.policy = secagg.Policy(self.roster, self.codec, threat=self.threat)

    def run(self, hub, **options):
        return hub.run(self.codec, threat=self.threat, **{"patience": 0, **options})

    async def client(self, index, url, on_phase=None, **options):
        """Take part once, and return the outcome or the library's error."""
        try:
            async with Session(url, self.identities[index], **options) as session:
                offer = await session.next_offer()
                return await offer.contribute(self.policy, self.values[index], on_phase=on_phase)
        except secagg.SecAggError as error:
            return error

    def start(self, indices, url, **options):
        return asyncio.gather(*(self.client(index, url, **options) for index in indices))

    def check(self, report, included):
        assert report.included == included
        np.testing.assert_array_equal(report.value, sum(self.values[i] for i in included))


class Federation:
    """A hub, and a session for each of a group. `play` gives the round's outcome or abort."""

    def __init__(self, group, hub, stack):
        self.group, self.hub, self._stack = group, hub, stack
        self.sessions, self.rounds = {}, 0

    async def restart(self, index):
        await self.crash(index)
        session = Session(self.hub.url, self.group.identities[index])
        self.sessions[index] = await self._stack.enter_async_context(session)

    async def crash(self, index):
        if session := self.sessions.pop(index, None):
            await session.__aexit__()

    async def play(self, context=None, hooks=None, **options):
        self.rounds += 1
        context = b"%d" % self.rounds if context is None else context
        self.phases = {index: [] for index in self.sessions}

        async def take_part(index):
            def on_phase(phase):
                self.phases[index].append(phase)
                return hooks[index](phase) if index in (hooks or ()) else None

            offer = await self.sessions[index].next_offer()
            policy, value = self.group.policy, self.group.values[index]
            return await offer.contribute(policy, value, context=context, on_phase=on_phase)

        invited = options.get("clients", self.group.roster)
        outcome, *self.endings = await asyncio.gather(
            self.group.run(self.hub, context=context, **options),
            *(take_part(i) for i in sorted(self.sessions) if self.group.roster[i] in invited),
            return_exceptions=True,
        )
        return outcome


@asynccontextmanager
async def federation(group, limits=PATIENT):
    async with Hub(group.roster, port=0, limits=limits) as hub, AsyncExitStack() as stack:
        parties = Federation(group, hub, stack)
        for index in range(len(group.roster)):
            await parties.restart(index)
        yield parties


def leave_at(last):
    def hook(phase):
        if phase == last:
            raise secagg.Refusal

    return hook


def on_loopback(text):
    """Point a page's addresses at a free port of this machine."""
    with create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    text = text.replace("DNS:hub.example", f"IP:{LOOPBACK}").replace("hub.example", LOOPBACK)
    return text.replace("0.0.0.0", LOOPBACK).replace("8765", str(port))

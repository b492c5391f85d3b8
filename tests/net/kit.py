"""Certificates, a relay that can fail, and parties that speak the wire by hand."""

import asyncio
import datetime
import ipaddress
import os
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from socket import create_server

import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

import secagg
from secagg.drivers.websocket import tls, wire
from secagg.net import Hub, Limits, Session
from secagg.parties import admission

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
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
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
        scheme = "wss" if self._tls_down else self._scheme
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


@asynccontextmanager
async def by_hand(url, identity=None, *, ca=None, resume=None):
    """Open a bare connection, and with an identity answer the challenge."""
    context = tls.client_context(ca) if ca else None
    options = {"subprotocols": [wire.SUBPROTOCOL], "proxy": None, "max_size": None}
    socket = await connect(url, ssl=context, **options)
    try:
        nonce = (await hear(socket, wire.Challenge)).nonce
        if identity is not None:
            binding = tls.peer_binding(socket.transport.get_extra_info("ssl_object"))
            signature = admission.prove(identity, nonce, wire.DRIVER, binding)
            hello = wire.Hello(identity.public.key, signature, os.urandom(16), resume)
            await socket.send(wire.encode(hello))
            await hear(socket, wire.Welcome)
        yield socket
    finally:
        wire.cut(socket)


async def hear(socket, kind):
    while not isinstance(message := wire.from_server.decode(await socket.recv()), kind):
        pass
    return message


async def close_code_after(socket, data):
    """Send `data`; return the code with which the hub closes, or None if it just hangs up."""
    try:
        await socket.send(data)
        while True:
            await socket.recv()
    except ConnectionClosed as closed:
        return closed.rcvd and closed.rcvd.code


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
        return hub.run(self.codec, threat=self.threat, **options)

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

"""The processes of the soak test."""

import asyncio
import logging
import os
import random
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

import secagg
from secagg.net import Disconnected, Hub, Limits, Session

VALUES = 5_000
PAYLOAD_BYTES = 20_000
CODEC = secagg.codecs.Sum(np.zeros(VALUES, np.int32))
THREAT = secagg.Threat.malicious(dropout=0.3)


def input_of(round_number, client):
    generator = np.random.default_rng([round_number, client])
    return generator.integers(-(2**31), 2**31, VALUES, dtype=np.int32)


def client(index, secret, roster, url, ca, ledger, pipe):
    async def take_part():
        policy = secagg.Policy(roster, CODEC, threat=THREAT)
        identity = secagg.Identity.load(secret)
        async with Session(url, identity, ca=ca, patience=600, ledger=ledger) as session:
            pipe.send("admitted")
            async for offer in session:
                number = offer.payload[:4]
                value = input_of(int.from_bytes(number), index)
                with suppress(secagg.TooFewClients):
                    await offer.contribute(policy, value, context=number)

    try:
        asyncio.run(take_part())
    except Disconnected as error:
        # The rude stand-in displaces the real client. Any other end is a failure.
        if "another client" not in str(error):
            raise


def server(roster, certificate, key, deadline, pipe):
    errors = []
    handler = logging.Handler(logging.ERROR)
    handler.emit = lambda record: errors.append(logging.Formatter().format(record))
    logging.getLogger().addHandler(handler)

    async def run_rounds():
        limits = Limits(deadline=deadline, reconnect=deadline / 2, grace=deadline)
        async with Hub(roster, port=0, certificate=certificate, key=key, limits=limits) as hub:
            pipe.send(hub.url)
            while True:
                pipe.send(len(await hub.wait_for_clients(timeout=120)))
                number = await asyncio.to_thread(pipe.recv)
                if number is None:
                    return
                payload = number.to_bytes(4) + random.randbytes(PAYLOAD_BYTES)
                try:
                    outcome = await hub.run(
                        CODEC,
                        payload=payload,
                        threat=THREAT,
                        context=payload[:4],
                        share=lambda _: b"done",
                        patience=0,
                    )
                except secagg.RoundAborted as abort:
                    outcome = abort
                pipe.send((outcome, _footprint(), errors))
                await asyncio.to_thread(pipe.recv)

    asyncio.run(run_rounds())


def _footprint():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "MiB": pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "allocations": sys.getallocatedblocks(),
        "files": len(os.listdir("/proc/self/fd")),
        "tasks": len(asyncio.all_tasks()),
    }

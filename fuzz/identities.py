"""`Identity.load` and `PublicIdentity.parse`.

An input is a byte for the mode, and then either a text or a key to be given right check digits.
"""

import re

import secagg
from tests.reference.primitives import identity_text
from tests.vectors import load

KINDS = ["secret", "public"]
READERS = [(secagg.Identity.load, secagg.Identity.export), (secagg.PublicIdentity.parse, str)]


def check_text(text):
    for read, write in READERS:
        try:
            identity = read(text)
        except secagg.UsageError as error:
            assert not re.search("[0-9a-fA-F]{16}", str(error)), "an error quotes a key"
            continue
        assert write(identity) in text.lower(), "a text was read as another identity"
        if isinstance(identity, secagg.Identity):
            assert identity.public.signed(identity.sign("fuzz"), "fuzz")
        else:
            assert not identity.signed(bytes(64), "fuzz"), "anyone can sign for this key"


def check(data):
    mode, payload = data[0] % 3 if data else 0, data[1:]
    if mode:
        check_text(identity_text(KINDS[mode - 1], payload))
    else:
        check_text(payload.decode("utf-8", "surrogateescape"))


def seeds():
    for stored in load("stored-1")["identities"]:
        for mode, kind in enumerate(KINDS, 1):
            yield b"\0" + stored[kind].encode()
            yield b"\0" + f"\ufeff{stored[kind].upper()}\r\n".encode()
            yield bytes([mode]) + bytes.fromhex(stored["key"])

"""The specification's "Notation", and the masks and packing of "The vector"."""

import hashlib
import struct

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

P = 2**255 - 19


def le(number, size):
    return number.to_bytes(size, "little")


def number(data):
    return int.from_bytes(data, "little")


def chunks(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def field(value):
    if isinstance(value, int):
        value = le(value, 8)
    elif isinstance(value, str):
        value = value.encode()
    return le(len(value), 8) + value


def T(tag, *values):
    return b"".join(map(field, ["secagg/1/" + tag, *values]))


def H(tag, *values):
    return hashlib.sha256(T(tag, *values)).digest()


def KDF(secret, tag, *values):
    return HKDF(SHA256(), 32, None, T(tag, *values)).derive(secret)


def verifying_key(identity):
    return Ed25519PrivateKey.from_private_bytes(identity).public_key().public_bytes_raw()


def sign(identity, tag, *values):
    return Ed25519PrivateKey.from_private_bytes(identity).sign(T(tag, *values))


def is_signed(key, signature, tag, *values):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, T(tag, *values))
    except InvalidSignature:
        return False
    return True


def identity_text(kind, key):
    return f"secagg-{kind}-1-{key.hex()}{H(f'{kind}-identity-text', key)[:4].hex()}"


def public_key(secret):
    return X25519PrivateKey.from_private_bytes(secret).public_key().public_bytes_raw()


def DH(secret, public):
    own = X25519PrivateKey.from_private_bytes(secret)
    return own.exchange(X25519PublicKey.from_public_bytes(public))


def has_small_order(public):
    try:
        DH(bytes(32), public)
    except ValueError:
        return True
    return False


def seal(key, message, draw):
    nonce = draw(12)
    return nonce + AESGCM(key).encrypt(nonce, message, None)


def unseal(key, sealed):
    try:
        return AESGCM(key).decrypt(sealed[:12], sealed[12:], None)
    except (InvalidTag, ValueError):  # the second is for a nonce cut short
        return None


def random_element(draw):
    return le(number(draw(48)) % P, 32)


def share(secret, threshold, holders, draw):
    """Return the shares at x = 1, 2, ..., holders."""
    terms = [number(secret)] + [number(random_element(draw)) for _ in range(threshold - 1)]
    return [
        le(sum(term * x**power for power, term in enumerate(terms)) % P, 32)
        for x in range(1, holders + 1)
    ]


def interpolate(shares):
    """Return the secret behind a mapping of x to share."""
    secret = 0
    for x, y in shares.items():
        term = number(y)
        for other in shares.keys() - {x}:
            term = term * other * pow(other - x, -1, P) % P
        secret += term
    return le(secret % P, 32)


def word_size(bits):
    return next(size for size in (4, 8, 16) if bits <= 8 * size)


def random_lanes(count, bits, draw):
    return [number(draw(word_size(bits))) for _ in range(count)]


def keystream(key, counter=0):
    """Return a function that reads the next bytes."""
    cipher = Cipher(algorithms.AES(key), modes.CTR(counter.to_bytes(16, "big"))).encryptor()
    return lambda size: cipher.update(bytes(size))


def mask(key, block, lanes, bits):
    """Return words, which the caller reduces modulo 2^bits."""
    size = word_size(bits)
    stream = keystream(key, block << 64)(lanes * size)
    if bits == 128:
        return list(map(number, chunks(stream, size)))
    return struct.unpack(f"<{lanes}{'I' if size == 4 else 'Q'}", stream)


def planes(bits):
    """Yield the lowest bit and the width of each plane."""
    low = 0
    while low < bits:
        width = next(width for width in (128, 64, 32, 16, 8, 1) if width <= bits - low)
        yield low, width
        low += width


def packed_size(lanes, bits):
    return sum((lanes * width + 7) // 8 for _, width in planes(bits))


def pack(lanes, bits):
    out = []
    for low, width in planes(bits):
        modulus = 2**width
        parts = [(lane >> low) % modulus for lane in lanes]
        if width == 1:
            out += [le(sum(b << at for at, b in enumerate(eight)), 1) for eight in chunks(parts, 8)]
        else:
            out += [le(part, width // 8) for part in parts]
    return b"".join(out)


def unpack(data, count, bits):
    lanes = [0] * count
    for low, width in planes(bits):
        size = (count * width + 7) // 8
        plane, data = data[:size], data[size:]
        if width == 1:
            parts = [plane[at // 8] >> at % 8 & 1 for at in range(count)]
        else:
            parts = map(number, chunks(plane, width // 8))
        lanes = [lane | part << low for lane, part in zip(lanes, parts, strict=True)]
    return lanes

"""Long-lived Ed25519 identities, and their text forms."""

import re
from dataclasses import dataclass
from typing import Self

from nacl import bindings
from nacl.exceptions import BadSignatureError

from secagg.crypto import entropy
from secagg.crypto.hashing import digest, tagged
from secagg.errors import UsageError

PUBLIC_KEY_BYTES = 32
SIGNATURE_BYTES = 64

_TEXT_VERSION = "1"
_TEXT = re.compile(r"secagg-(public|secret)-([0-9]{1,4})-([0-9a-f]{64})([0-9a-f]{8})")
_CHECK_BYTES = 4
_BYTE_ORDER_MARK = "\ufeff"  # some editors put it at the start of a key file


@dataclass(frozen=True, slots=True)
class PublicIdentity:
    """The public half of an `Identity`, which goes on a roster. `str()` gives its text form.

    >>> public = Identity.generate().public
    >>> PublicIdentity.parse(str(public)) == public
    True
    """

    key: bytes
    """The 32 bytes of the Ed25519 public key."""

    def __post_init__(self) -> None:
        if not isinstance(self.key, bytes) or len(self.key) != PUBLIC_KEY_BYTES:
            raise UsageError("a public identity is 32 bytes; for its text form, call parse()")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what `str()` wrote. Raises `UsageError` if the text is mistyped or is a secret."""
        key = _from_text("public", text)
        if not bindings.crypto_core_ed25519_is_valid_point(key):
            raise UsageError("this public identity is not a valid Ed25519 key")
        return cls(key)

    def signed(self, signature: bytes, purpose: str, *fields: bytes | int) -> bool:
        """Say whether `signature` came from `Identity.sign` with the same arguments."""
        if len(signature) != SIGNATURE_BYTES:
            return False
        try:
            bindings.crypto_sign_open(signature + tagged(purpose, *fields), self.key)
        except BadSignatureError:
            return False
        return True

    def __str__(self) -> str:
        return _to_text("public", self.key)

    def __repr__(self) -> str:
        return f"PublicIdentity.parse('{self}')"


class Identity:
    """A party's long-lived signing key. Make one with `generate`, or read one with `load`.

    The other parties must get `public` from someone other than the server, which could otherwise
    put a key of its own in this one's place.

    >>> me = Identity.generate()
    >>> Identity.load(me.export()).public == me.public
    True
    """

    __slots__ = ("_seed", "_signing_key", "public")

    _seed: bytes
    _signing_key: bytes
    public: PublicIdentity
    """The half that others may know, and that goes on their rosters."""

    def __init__(self, *_: object) -> None:
        # A constructor that took a seed would invite a guessable one.
        raise UsageError("make an identity with Identity.generate() or Identity.load()")

    @classmethod
    def _from_seed(cls, seed: bytes) -> Self:
        identity = cls.__new__(cls)
        key, identity._signing_key = bindings.crypto_sign_seed_keypair(seed)
        identity._seed, identity.public = seed, PublicIdentity(key)
        return identity

    @classmethod
    def generate(cls) -> Self:
        """Make a new identity from the operating system's randomness."""
        return cls._from_seed(entropy.random_bytes(bindings.crypto_sign_SEEDBYTES))

    @classmethod
    def load(cls, text: str) -> Self:
        """Read what `export` wrote. Raises `UsageError` if the text is damaged or is public."""
        return cls._from_seed(_from_text("secret", text))

    def export(self) -> str:
        """Return the secret key as one line of text. Store it where only its owner can read it."""
        return _to_text("secret", self._seed)

    def sign(self, purpose: str, *fields: bytes | int) -> bytes:
        """Sign `fields` for one named purpose; the signature is void for any other."""
        return bindings.crypto_sign(tagged(purpose, *fields), self._signing_key)[:SIGNATURE_BYTES]

    def __repr__(self) -> str:
        return f"<Identity of {self.public}>"


def _check_digits(kind: str, key: bytes) -> str:
    return digest(f"{kind}-identity-text", key)[:_CHECK_BYTES].hex()


def _to_text(kind: str, key: bytes) -> str:
    return f"secagg-{kind}-{_TEXT_VERSION}-{key.hex()}{_check_digits(kind, key)}"


def _from_text(kind: str, text: str) -> bytes:
    # The text may be a secret key in the wrong place, so no error quotes it.
    line = text.removeprefix(_BYTE_ORDER_MARK).strip().lower() if isinstance(text, str) else ""
    match = _TEXT.fullmatch(line)
    if match is None:
        raise UsageError(f"a {kind} identity is 'secagg-{kind}-1-' and then 72 hexadecimal digits")
    found_kind, version, digits, check = match.groups()
    if found_kind != kind:
        raise UsageError(f"this is a {found_kind} identity, where a {kind} one is needed")
    if version != _TEXT_VERSION:
        raise UsageError(f"this identity has format version {version}; upgrade secagg to read it")
    key = bytes.fromhex(digits)
    if check != _check_digits(kind, key):
        raise UsageError(f"this {kind} identity is mistyped or damaged: its check digits are wrong")
    return key

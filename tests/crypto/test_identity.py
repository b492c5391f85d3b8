import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from secagg import Identity, PublicIdentity, UsageError
from secagg.crypto.hashing import digest, tagged
from tests.protocol.harness import flip, raises

SEED = bytes(range(32))


def text_of(kind, key, version=1):
    return f"secagg-{kind}-{version}-{key.hex()}{digest(f'{kind}-identity-text', key)[:4].hex()}"


def test_signatures_match_openssl():
    me, other = Identity._from_seed(SEED), Ed25519PrivateKey.from_private_bytes(SEED)
    assert me.public.key == other.public_key().public_bytes_raw()
    assert me.sign("keys", b"a", 1) == other.sign(tagged("keys", b"a", 1))


def test_signature_holds_for_one_signer_purpose_and_message():
    me = Identity.generate()
    signature = me.sign("keys", b"a", 1)
    assert me.public.signed(signature, "keys", b"a", 1) is True
    assert Identity.generate().public.signed(signature, "keys", b"a", 1) is False
    assert not me.public.signed(signature, "survivors", b"a", 1)
    assert not me.public.signed(signature, "keys", b"a", 2)
    for bad in (b"", signature[:-1], signature + b"\0", flip(signature, 0), flip(signature, 40)):
        assert me.public.signed(bad, "keys", b"a", 1) is False


def test_signature_cannot_carry_the_start_of_another_message():
    me = Identity._from_seed(SEED)
    inner = tagged("keys", b"a")
    outer = tagged("other", inner)
    assert not me.public.signed(me.sign("other", inner) + outer[: -len(inner)], "keys", b"a")


def test_small_order_identity_neither_parses_nor_verifies():
    neutral = (1).to_bytes(32, "little")
    assert not PublicIdentity(neutral).signed(neutral + bytes(32), "keys")
    with raises(UsageError, "this public identity is not a valid Ed25519 key"):
        PublicIdentity.parse(text_of("public", neutral))


def test_text_forms_are_as_specified_and_survive_case_and_spaces():
    me = Identity._from_seed(SEED)
    assert (me.export(), str(me.public)) == (
        text_of("secret", SEED),
        text_of("public", me.public.key),
    )
    assert Identity.load(f"\ufeff {me.export().upper()}\r\n").public == me.public
    assert PublicIdentity.parse(f"{me.public}\n") == me.public


def test_reprs_show_the_public_half_only():
    me = Identity._from_seed(SEED)
    assert (repr(me), str(me)) == (f"<Identity of {me.public}>",) * 2
    assert repr(me.public) == f"PublicIdentity.parse('{me.public}')"


def test_bad_text_is_named_and_never_quoted():
    secret = Identity._from_seed(SEED).export()
    for bad in (secret[:-1], secret + "0", secret.encode(), ""):
        with raises(
            UsageError, "a secret identity is 'secagg-secret-1-' and then 72 hexadecimal digits"
        ):
            Identity.load(bad)
    with raises(UsageError, "this is a secret identity, where a public one is needed"):
        PublicIdentity.parse(secret)
    with raises(UsageError, "this identity has format version 2; upgrade secagg to read it"):
        Identity.load(text_of("secret", SEED, version=2))
    with raises(
        UsageError, "this secret identity is mistyped or damaged: its check digits are wrong"
    ):
        Identity.load(secret.replace("0001", "0010"))


def test_an_identity_cannot_be_made_from_a_chosen_seed():
    with raises(UsageError, "make an identity with Identity.generate() or Identity.load()"):
        Identity(SEED)


@pytest.mark.parametrize("bad", [SEED[:-1], SEED + b"0", "x" * 32])
def test_raw_key_of_another_size_or_type_is_rejected(bad):
    with raises(UsageError, "a public identity is 32 bytes; for its text form, call parse()"):
        PublicIdentity(bad)

"""The fuzz targets on fixed inputs, and the rule that a declared size allocates nothing."""

import random
import tracemalloc
from contextlib import contextmanager
from unittest.mock import patch

import msgspec
import pytest

import secagg
from fuzz import (
    committee,
    device_downloads,
    identities,
    messages,
    proved,
    saved_clients,
    saved_committee_members,
    saved_members,
    series,
    series_scenes,
    tunings,
)
from fuzz.scenes import CLIENT, SCENES
from secagg.protocol.client_state import read_state, write_state
from secagg.protocol.committee.proofs.verifier import CHECKS
from tests.reference import wire
from tests.reference.description import describe
from tests.vectors.play import Failure

# MessagePack's bin, ext, str, array and map. The smaller size is one that malloc would grant.
HEADERS = [
    bytes([marker]) + size.to_bytes(4, "big")
    for marker in (0xC6, 0xC9, 0xDB, 0xDD, 0xDF)
    for size in (2**24, 2**32 - 1)
]
COMMITTEE = "secagg.protocol.committee"
BY_NAME = {scene.name: scene for scene in SCENES}

each_phase = pytest.mark.parametrize(
    "scene", [s for s in SCENES if s.name.startswith("malicious")], ids=lambda s: s.phase
)


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**20


def replacing_each_part(node, part):
    yield part
    if isinstance(node, list):
        for at, child in enumerate(node):
            for changed in replacing_each_part(child, part):
                yield [*node[:at], changed, *node[at + 1 :]]
    elif isinstance(node, dict) and node:
        key = min(node)
        yield from (node | {key: changed} for changed in replacing_each_part(node[key], part))


def overdeclared(body):
    """Yield the body with a huge header in place of itself, and of each field at any depth."""
    for header in HEADERS:
        for changed in replacing_each_part(msgspec.msgpack.decode(body), msgspec.Raw(header)):
            yield msgspec.msgpack.encode(changed)


def overdeclared_frames(true):
    yield true[:8] + b"\xff" * 4 + true[12:]
    yield true[:8] + (2**23).to_bytes(4, "little") + true[12:]
    for body in overdeclared(wire.split(true)[0][44:-32]):
        yield messages.with_body(true, body)


@each_phase
def test_a_size_declared_in_a_request_allocates_nothing(scene):
    client = scene.restore(scene.saved)
    with little_memory():
        for request in overdeclared_frames(scene.request):
            with pytest.raises(secagg.BadMessage):
                client.respond(request)


@each_phase
def test_a_size_declared_in_a_reply_allocates_nothing(scene):
    for reply in overdeclared_frames(scene.reply):
        with messages.drawing(scene.server_entropy):
            server = scene.server()
        with little_memory(), pytest.raises(secagg.BadMessage, match=r"malformed|declares|short"):
            server.receive(CLIENT, reply)


@each_phase
def test_a_size_declared_in_a_saved_client_allocates_nothing(scene):
    with little_memory():
        for body in overdeclared(saved_clients.body_of(scene.saved)):
            with pytest.raises(secagg.UsageError, match="malformed"):
                scene.restore(saved_clients.with_body(body))


@pytest.mark.parametrize("scene", series_scenes.SCENES[:12], ids=lambda scene: scene.name)
def test_a_size_declared_in_a_series_allocates_nothing(scene):
    member = scene.restore(scene.saved)
    with little_memory():
        for request in overdeclared_frames(wire.split(scene.request)[-1]):
            with pytest.raises(secagg.BadMessage):
                scene.respond(member, request)
        for body in overdeclared(saved_members.body_of(scene.saved)):
            with pytest.raises(secagg.UsageError, match="malformed"):
                scene.restore(saved_members.with_body(body))


def test_a_declared_number_of_clients_allocates_nothing():
    scene = BY_NAME["sparse: keys"]
    threat = {"malicious": False, "colluding": 0.1, "dropout": 0.1}
    codec = scene.client.policy.codec.description
    described = describe(bytes(32), 10_000_000, [], threat, 3, codec, b"model 7")
    client = scene.restore(scene.saved)
    with little_memory():
        client.respond(wire.frame(wire.INVITE, CLIENT, described.digest, *described))
    assert client.phase == "shares"


@pytest.mark.parametrize("name", [CLIENT, 4], ids=["itself", "a stranger"])
def test_a_saved_client_with_an_impossible_peer_is_refused(name):
    scene = BY_NAME["malicious: input"]
    state = read_state(scene.saved)
    state.peers[name] = state.peers[0]
    with pytest.raises(secagg.UsageError, match="malformed"):
        scene.restore(write_state(state))


@pytest.mark.parametrize(
    "target",
    [
        messages,
        series,
        saved_clients,
        saved_members,
        tunings,
        identities,
        committee,
        proved,
        saved_committee_members,
        device_downloads,
    ],
    ids=lambda t: t.__name__,
)
def test_a_fuzz_target_passes_on_its_seeds(target):
    seeds = list(target.seeds())
    for seed in random.Random(0).sample(
        seeds, min(len(seeds), 30 if target in (committee, proved) else 100)
    ):
        target.check(seed)


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.name)
def test_unedited_fuzz_inputs_are_the_true_bytes(scene):
    """Otherwise the fuzzers would stop at the envelope and report nothing."""
    for mode in messages.MODES:
        assert mode(scene.request, b"") == scene.request
        assert wire.split(mode(scene.reply, b""))[0] == wire.split(scene.reply)[0]
    for mode in saved_clients.MODES:
        assert mode(scene.saved, b"") == scene.saved


@pytest.mark.parametrize("scene", series_scenes.SCENES, ids=lambda scene: scene.name)
def test_unedited_fuzz_inputs_of_a_series_are_the_true_bytes(scene):
    for frame in wire.split(scene.request + scene.reply):
        assert all(mode(frame, b"") == frame for mode in messages.MODES)
    assert all(mode(scene.saved, b"") == scene.saved for mode in saved_members.MODES)
    assert scene.server().party.request(CLIENT) == scene.request
    with messages.drawing(scene.client_entropy):
        assert scene.respond(scene.restore(scene.saved), scene.request) == scene.reply


@pytest.mark.parametrize("scene", committee.SCENES[:3], ids=lambda scene: scene.phase)
def test_a_size_declared_in_a_committee_round_allocates_nothing(scene):
    parties = scene.parties()
    with little_memory():
        for request in overdeclared_frames(scene.request):
            with pytest.raises(Failure, match="BadMessage"):
                parties.party(CLIENT).respond(request)
    for frame in wire.split(scene.request + scene.reply):
        assert all(mode(frame, b"") == frame for mode in committee.MODES)


def test_the_committee_fuzzer_finds_a_member_that_checks_no_signatures(monkeypatch):
    monkeypatch.setattr("secagg.protocol.committee.member_work.header_is_signed", lambda *_: True)
    (scene,) = (scene for scene in committee.SCENES[:3] if scene.phase == "unmask")
    with pytest.raises(AssertionError, match="the reference"):
        committee.check(bytes([committee.SCENES.index(scene), 0, 1, 3, 0, 3, 100, 0]))


@pytest.mark.parametrize("hop", proved.HOPS, ids=lambda hop: hop.__name__)
def test_a_size_declared_in_a_proved_round_allocates_nothing(hop):
    for header in HEADERS[:2]:
        with little_memory():
            proved.play(hop, lambda true, body=header: proved.with_body(true, b"\x92" + body))


def test_unedited_fuzz_inputs_of_a_proved_round_are_the_true_bytes():
    def unedited(true):
        for frame in wire.split(true):
            assert all(mode(frame, b"") == frame for mode in proved.MODES)
        return true

    for hop in proved.HOPS:
        proved.play(hop, unedited)


@pytest.mark.parametrize(
    ("hop", "guard"),
    [
        (proved.signed_upload, lambda: patch.dict(CHECKS, clear=True)),
        (proved.upload, lambda: patch(f"{COMMITTEE}.intake.header_is_signed", lambda *_: True)),
        (proved.listing, lambda: patch(f"{COMMITTEE}.member_work.header_is_signed", lambda *_: 1)),
    ],
    ids=["proofs", "signatures at the server", "signatures at a member"],
)
def test_the_fuzzer_of_proved_rounds_finds_a_missing_check(hop, guard):
    seeds = [seed for seed in proved.seeds() if proved.HOPS[seed[0]] is hop]
    with guard(), pytest.raises((AssertionError, secagg.Refusal), match=r"changed|signed"):
        list(map(proved.check, reversed(seeds)))


def test_the_tuning_fuzzer_finds_a_server_that_accepts_coarse_lanes(monkeypatch):
    monkeypatch.setattr("secagg.codecs.model_mean._TOLERANCE", 1e30)
    with pytest.raises(AssertionError, match="the mean is wrong"):
        list(map(tunings.check, tunings.seeds()))

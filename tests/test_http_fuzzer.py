"""The fuzzer of HTTP requests on fixed inputs, and on services that have a fault."""

import asyncio

import pytest

import secagg
from fuzz import http_requests
from fuzz.forgeries import MODES, OLD_SIGNATURE, SAME_SIGNER, Request, edit_parameter
from fuzz.http_scenes import ROSTER, SCENES
from secagg.net import Hub

SERIES = 2


@pytest.mark.parametrize("scene", range(len(SCENES)))
def test_forgeries_that_nobody_signed_anew_leave_a_round_alone(scene):
    forgeries = {turn: [(turn, OLD_SIGNATURE, b"\1\1\0\7")] for turn in range(http_requests.TURNS)}
    assert asyncio.run(http_requests.play(SCENES[scene], forgeries)).included


def forging_each_query(signing):
    forgery = MODES.index(edit_parameter), signing, 2, 1, 0  # it sets the round to nothing
    return bytes([SERIES, *(byte for turn in range(12) for byte in (turn, *forgery))])


def test_the_fuzzer_finds_a_service_that_takes_any_signature(monkeypatch):
    monkeypatch.setattr(secagg.PublicIdentity, "signed", lambda *_: True)
    with pytest.raises(AssertionError, match="needed no signature"):
        http_requests.check(forging_each_query(OLD_SIGNATURE))


def test_the_fuzzer_finds_a_server_error(monkeypatch):
    http_requests.check(forging_each_query(SAME_SIGNER))
    monkeypatch.setattr("msgspec.ValidationError", KeyError)
    with pytest.raises(AssertionError, match=": 500"):
        http_requests.check(forging_each_query(SAME_SIGNER))


@pytest.mark.parametrize("path", ["/a\nb/", "/a\nb", "/health/"])
def test_an_unknown_path_gets_the_services_own_error_and_no_redirect(path):
    request = Request("GET", path, "", {"host": "127.0.0.1"}, b"")
    response = asyncio.run(http_requests.call(Hub(ROSTER, port=None).app, request))
    response.read()
    assert (response.status_code, response.json()["cause"]) == (404, "no-endpoint")

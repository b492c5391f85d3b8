"""Large messages travel as arrays. `make nvflare` shows that NVFlare then streams them."""

import numpy as np
import pytest
from nvflare.apis.shareable import Shareable
from nvflare.app_common.abstract.fl_model import FLModel

from secagg import BadMessage
from secagg.drivers.nvflare import wire
from secagg.drivers.nvflare.controller import _reply_in
from tests.nvflare.memory import START, Server, sites_for

PIECE = np.zeros(3, np.uint8)


@pytest.mark.parametrize("extra", [-wire.PIECE_BYTES, 0, 1, wire.PIECE_BYTES])
def test_pieces_join_to_the_message(extra):
    message = np.random.default_rng(0).bytes(wire.PIECE_BYTES + extra)
    assert wire.joined(wire.split(message)) == message


def test_nothing_longer_than_a_piece_travels_in_either_direction(tmp_path, monkeypatch):
    def adding(step):
        return lambda received: FLModel(params={"wide": received.params["wide"] + step})

    def longest(message):
        parts = [part for key, part in message.items() if key != "__headers__"]
        pieces = [x for part in parts for x in (part if isinstance(part, list) else [part])]
        return max(map(len, pieces))

    monkeypatch.setattr(wire, "PIECE_BYTES", 1000)
    monkeypatch.setitem(START, "wide", np.ones(5000, np.float32))
    server, tasks = Server(sites_for(tmp_path, map(adding, (1, 2, 3))), num_rounds=2), []
    send = server.send
    server.send = lambda task, *rest, **to: (tasks.append(task.data), send(task, *rest, **to))
    server.run()
    assert max(map(longest, tasks)) == max(map(longest, server.results)) == 1000
    np.testing.assert_allclose(server.saved[-1].params["wide"], 5, rtol=1e-5)


@pytest.mark.parametrize(
    "reply", [None, "text", PIECE, [b"x"], [np.zeros(3)], [PIECE.reshape(1, 3)], [PIECE, PIECE]]
)
def test_a_malformed_reply_is_its_sites_fault(reply):
    assert isinstance(_reply_in(Shareable({wire.REPLY: reply})), BadMessage)

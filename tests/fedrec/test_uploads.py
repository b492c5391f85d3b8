"""Follows every byte from the devices to the server: only protocol messages may cross."""

import struct
from dataclasses import replace

import numpy as np
import pytest
import torch

import secagg
from fedrec.federation.tasks import UpdateTask
from fedrec.federation.transport import Aggregate
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import EXCHANGES

ROUNDS = 2
ROUNDS_RUN = {}


@pytest.fixture(autouse=True)
def keep_rounds(monkeypatch):
    """Messages name their round, and `simulate` gives each round a random id."""

    def recorded(*arguments, context, **options):
        ROUNDS_RUN[context] = secagg.Round(*arguments, context=context, **options)
        return ROUNDS_RUN[context]

    monkeypatch.setattr("secagg.drivers.in_process.Round", recorded)


class Replay:
    """A transport with no device behind it, only the bytes that were recorded."""

    def __init__(self, uploads):
        self.uploads = uploads

    def aggregate(self, request):
        uploads = [each for each in self.uploads if each.request.payload == request.payload]
        assert uploads, "the server asked for something that the bytes did not lead it to"
        members, server = (
            request.task.members,
            secagg.Server(ROUNDS_RUN[uploads[0].request.context]),
        )
        while not server.done:
            for upload in uploads:
                if upload.phase == server.phase:
                    server.receive(members.index(upload.reader), upload.data)
            server.advance()
        return Aggregate(server.result.value, tuple(members[i] for i in server.result.included))


def train(make_trainer, data, **settings):
    uploads, reports = [], []
    trainer = make_trainer(tap=uploads.append, data=data, rounds=ROUNDS, **settings)
    trainer.run(lambda report: (reports.append(report), trainer.evaluate(data.validation)))
    return trainer, uploads, reports


def check_messages(uploads):
    """Every byte is in a frame with the one message of its phase, and lanes are masked."""
    for upload in uploads:
        messages = [frame.message() for frame in read_frames(upload.data)]
        assert {type(each) for each in messages} == {EXCHANGES[secagg.Phase(upload.phase)][1]}
        if upload.phase == "input":
            bits = np.unpackbits(np.frombuffer(b"".join(m.lanes for m in messages), np.uint8))
            assert abs(bits.mean() - 0.5) < 3.5 / len(bits) ** 0.5


def check_replay(trainer, uploads, reports, blank):
    """A server that gets only those bytes learns all that the real one did."""
    for report in reports:
        again = blank.server.run_round(report.round, Replay(uploads))
        np.testing.assert_equal(vars(again.update), vars(report.update))
        np.testing.assert_equal(vars(again) | {"update": 0}, vars(report) | {"update": 0})
    for name, weight in trainer.model.trained().items():
        assert torch.equal(weight, blank.model.trained()[name])


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({"privacy": "dp"}, {"dense"}),
        ({"privacy": "paper"}, {"dense", "rows", "clicks"}),
    ],
)
def test_the_server_gets_protocol_messages_and_nothing_else(make_trainer, data, settings, parts):
    trainer, uploads, reports = train(make_trainer, data, **settings)
    check_messages(uploads)
    check_replay(trainer, uploads, reports, make_trainer(**settings))
    # No loss or metric rides in a lane of the sum.
    weights = len(trainer.fleet.terms.learned)
    for report in reports:
        sizes = {
            "dense": weights,
            "rows": len(report.union) * trainer.recipe.model.width,
            "clicks": 1,
        }
        summed = {part: total.size for part, total in report.update.value.items()}
        assert summed == {part: sizes[part] for part in parts}


def test_at_protected_a_reader_sends_one_masked_message_a_round(make_trainer, data):
    trainer, uploads, reports = train(make_trainer, data)
    sums = [reports[0], *reports]  # the first is the statistic of pairs
    assert [upload.reader for upload in uploads] == [r for each in sums for r in each.members]
    for upload in uploads:
        _, *blocks = (frame.message() for frame in read_frames(upload.data))
        bits = np.unpackbits(np.frombuffer(b"".join(block.lanes for block in blocks), np.uint8))
        assert abs(bits.mean() - 0.5) < 3.5 / len(bits) ** 0.5
    sizes = {part: total.size for part, total in reports[0].update.value.items()}
    assert sizes == {"dense": len(trainer.fleet.terms.learned), "curvature": 36}


@pytest.mark.parametrize("privacy", ["protected", "dp"])
def test_who_sends_how_many_bytes_does_not_depend_on_clicks(make_trainer, data, privacy):
    clickless = replace(data, train=replace(data.train, clicked=np.zeros_like(data.train.clicked)))
    traffic = [
        [(u.reader, u.phase, len(u.data)) for u in train(make_trainer, each, privacy=privacy)[1]]
        for each in (data, clickless)
    ]
    assert traffic[0] == traffic[1] != []


def test_the_checks_catch_a_loss_sent_with_a_message_or_around_the_protocol(make_trainer, data):
    trainer, uploads, reports = train(make_trainer, data, privacy="dp")
    last = next(u for u in uploads if u.phase == "input" and isinstance(u.request.task, UpdateTask))
    with pytest.raises(secagg.BadMessage):
        check_messages([replace(last, data=last.data + struct.pack("<f", 0.69))])
    reports[0].update.value["loss"] = 0.69
    with pytest.raises(AssertionError):
        check_replay(trainer, uploads, reports, make_trainer(privacy="dp"))

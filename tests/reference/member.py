"""The client's side of the specification's "Series"."""

from contextlib import suppress

from . import primitives as p
from . import wire
from .client import Client, Ignored, Refused, parsed, require


class Prepared(Client):
    """One round of a member, which sends an input whatever its value is."""

    def __init__(self, ledger, *settings):
        super().__init__(None, *settings)
        self.ledger = ledger

    def input(self, fields, value, weight):
        blocks, task = super().input(fields, value, weight), (self.codec.description, self.context)
        if self.threat.get("dropout"):
            require(task not in self.ledger, "the same task again")
            self.ledger.add(task)
        return blocks

    def lanes(self, codec, salt, value, weight):
        """None stands for a value that cannot be encoded."""
        diverged = value and hasattr(codec, "has_diverged") and codec.has_diverged(value, weight)
        if value is not None and not diverged:
            altered = hasattr(codec, "alters") and codec.alters(value, weight)
            return super().lanes(codec, salt, value, weight)[0], [0, int(altered)]
        draw, segments = self.draw if self.round.everyone else bytes, codec.segments(self.round.n)
        return [lane for segment in segments for lane in p.random_lanes(*segment, draw)], [1, 0]


class Member:
    def __init__(self, threat, fewest, identity, known, draw):
        self.settings = threat, fewest, None, identity, known, draw
        self.rounds, self.ledger = {}, set()

    def respond(self, request, codec, context, value, weight):
        *ahead, own = frames = wire.split(request)
        if len(frames) > 2 or not all(map(wire.is_whole, frames)):
            raise Ignored("frames")
        replies, early = self.answer(own, codec, context, value, weight), []
        for frame in ahead:
            with suppress(Ignored, Refused):
                require(frame[3] != wire.CALL, "two inputs")
                early = self.answer(frame, codec, context, None, 0)
        return b"".join([*early, *replies])

    def answer(self, frame, codec, context, value, weight):
        kind, index, digest, _ = parsed(frame)
        if digest not in self.rounds and kind != wire.SETUP:
            return [wire.frame(wire.UNPREPARED, index, digest)]
        client = self.rounds.get(digest) or Prepared(self.ledger, *self.settings)
        client.codec, client.context = codec, context
        replies = client.answer(frame, value, weight)
        if kind == wire.CALL:
            unused = ("shares", "input")
            self.rounds = {R: other for R, other in self.rounds.items() if other.phase in unused}
        self.rounds[digest] = client
        return replies

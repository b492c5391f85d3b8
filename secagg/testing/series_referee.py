"""The specification's rules on who answers what in a series, and who keeps a place.

Which phases a round has depends on the one before, so this follows the server's. It reads only the
frames' envelopes, and never asks the server whom it dropped.
"""

from collections.abc import Collection

from secagg import Plan
from secagg.protocol.framing import read_frames
from secagg.protocol.messages import InputBlock, Unprepared
from secagg.testing.scenario import PHASES


class SeriesReferee:
    """Judges every round of one series, through the same calls as `Referee`."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._round = 0
        self._requests: set[bytes] = set()
        self._inputs: set[tuple[int, bytes]] = set()
        self._arrived: dict[tuple[int, bytes], int] = {}
        """The round in which each frame was accepted."""
        self._strayed: dict[int, int] = {}
        """The last round in which each client got a request that was not its due."""
        self._digest = b""
        self.lost: dict[int, str] = {}
        self.open_phase("keys", ())

    def begin_round(self) -> None:
        self._round += 1
        self.lost = {}

    def open_phase(self, phase: str, waiting: Collection[int]) -> None:
        self.phase, self._waiting = phase, waiting
        self._due: dict[int, bytes] = {}
        self._replies: dict[int, list[bytes]] = {}

    def is_astray(self, client: int) -> bool:
        """Say whether the client acted on a stale request, which may cost it two rounds."""
        return self._strayed.get(client, -2) >= self._round - 1

    def asked(self, client: int, request: bytes) -> None:
        self._due[client] = request
        self._requests.add(request)
        self._digest = list(read_frames(request))[-1].round_digest

    def judge_client(self, client: int, request: bytes, frames: list[bytes] | None) -> str | None:
        envelopes = [next(read_frames(frame)) for frame in frames or ()]
        inputs = {(client, one.round_digest) for one in envelopes if one.kind is InputBlock}
        if inputs & self._inputs:
            return "sent its input twice"
        self._inputs |= inputs
        if request != self._due.get(client):
            # Cut between its two frames, a request is still whole.
            if any(
                sent.startswith(request) and (frames or sent == request) for sent in self._requests
            ):
                self._strayed[client] = self._round
                return None
            return "answered a damaged request" if frames else None
        first = client not in self._replies
        if first and frames:
            self._replies[client] = frames
        if self.is_astray(client):
            return None
        if not first:
            repeat = None if self.phase == "input" else self._replies[client]
            return None if frames == repeat else "did not repeat its last reply"
        if any(one.kind is Unprepared for one in envelopes):
            return "has lost its prepared keys"
        isolated = not self._plan.complete and len(self.lost) > self._plan.dropouts
        return None if frames or isolated else "refused a request that was in order"

    def judge_server(self, client: int, frame: bytes, accepted: bool) -> str | None:
        if client in self.lost:
            return None
        earlier = self._arrived.get((client, frame))
        in_order = frame in self._replies.get(client, ()) or earlier == self._round
        if not accepted or self._gives_up(frame):
            # An input or a signature that has arrived whole still counts.
            counts = self._has_answered(client) and self.phase in ("input", "confirm", "unmask")
            if later := PHASES[PHASES.index(self.phase) + counts :]:
                self.lost[client] = later[0]
        else:
            self._arrived[client, frame] = self._round
        if self.is_astray(client) or accepted == in_order:
            return None
        if in_order:
            return "refused a reply that was in order"
        # A round's keys came in the round before, and a repeat of them is harmless.
        return None if earlier else "accepted a damaged, stale or misrouted reply"

    def close_phase(self) -> None:
        for client in self._waiting:
            if not self._has_answered(client):
                self.lost.setdefault(client, self.phase)

    def _gives_up(self, frame: bytes) -> bool:
        envelope = next(read_frames(frame))
        return envelope.kind is Unprepared and envelope.round_digest == self._digest

    def _has_answered(self, client: int) -> bool:
        replies = self._replies.get(client, ())
        own = [one for one in replies if next(read_frames(one)).round_digest == self._digest]
        return bool(own) and all((client, frame) in self._arrived for frame in own)

"""Real clients whose traffic is recorded, under the real server or a scripted one."""

import itertools
from collections import defaultdict
from contextlib import contextmanager

import numpy as np
import pytest
from msgspec.structs import replace

from secagg import BadMessage, Client, Identity, PeerError, Policy, Refusal, Round, Server, Threat
from secagg.codecs import Codec, Encoded, Encoding, Segment
from secagg.privacy import MemoryLedger
from secagg.protocol.client_state import read_state
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import (
    SEALED_BYTES,
    Call,
    Delivery,
    KeyList,
    Survivors,
    Unmask,
    write_indices,
    write_table,
)
from secagg.protocol.round import Group
from secagg.protocol.terms import Terms, context_digest
from tests.protocol.reconstruction import Knowledge

MALICIOUS = Threat.malicious()
CURIOUS = Threat.curious()
JUNK = bytes(SEALED_BYTES)


@contextmanager
def raises(error, message, culprit=...):
    """Compare the whole message, which tells which guard fired and that it quotes no secret."""
    with pytest.raises(error) as caught:
        yield
    assert (caught.type, str(caught.value)) == (error, message), repr(caught.value)
    assert culprit is ... or caught.value.culprit == culprit


class Words(Codec, Encoding):
    """32-bit lanes as they are, so that a reconstruction can be compared with the inputs."""

    def __init__(self, length=4, description="words"):
        self.segments, self.description = [Segment(length, 32)], description

    def check(self, value):
        pass

    def encoding(self, setting):
        self.setting = setting
        return self

    def encode(self, value):
        return Encoded(iter([np.asarray(value)]))

    def decode(self, sums, contributors):
        self.contributors = contributors
        return sums[0]


def message_of(data):
    return next(read_frames(data)).message()


def rewrite(data, **changes):
    """Change fields of the first frame's message, and give it a right checksum again."""
    first, *rest = read_frames(data)
    messages = [replace(first.message(), **changes), *(frame.message() for frame in rest)]
    return b"".join(write_frame(m, first.client, first.round_digest) for m in messages)


def flip(data, place):
    changed = bytearray(data)
    changed[place] ^= 1
    return bytes(changed)


class Party:
    """A client object, and all that went in and out of it."""

    def __init__(self, index, client, value):
        self.index, self.client, self.value = index, client, value
        self.exchanges, self.values, self.secrets, self.error = [], [], None, None

    def send(self, request):
        """Return the reply, or keep the error and return None."""
        try:
            reply = self.client.respond(request)
        except PeerError as error:
            self.error = self.error or error
            return None
        self.exchanges.append((request, reply))
        self.values.append(self.value)
        self.secrets = self.secrets or read_state(self.client.save()).secrets
        return reply

    def refused(self, message):
        """Assert that the client gave up for this reason, and has erased its secrets."""
        assert (type(self.error), str(self.error)) == (Refusal, message), repr(self.error)
        state = read_state(self.client.save())
        assert (state.phase, state.secrets, state.peers, state.held) == ("aborted", None, {}, {})

    def ignored(self, message):
        assert (type(self.error), str(self.error)) == (BadMessage, message), repr(self.error)


class NoLedger(MemoryLedger):
    """It forgets at once, so that only the protocol's own rules protect a client."""

    def _spent(self):
        return {}


class Cohort:
    """Identities that may meet in any number of rounds, which are all overheard together."""

    def __init__(self, size=4, threat=MALICIOUS, colluders=(), min_contributors=3, lanes=4):
        self.size, self.colluders, self.codec = size, set(colluders), Words(lanes)
        self.identities = [Identity.generate() for _ in range(size)]
        self.roster = [identity.public for identity in self.identities]
        self._terms = {"threat": threat, "min_contributors": min_contributors}
        self.policy = Policy(self.roster, self.codec, **self._terms)
        self.round = self.new_round()
        self.plan = self.round.plan
        self._parties, self._numbers = [], itertools.count(1)

    def new_round(self, context=b""):
        return Round(self.roster, self.codec, context=context, **self._terms)

    def new_setup(self):
        """Return the opening of a prepared round, which needs everyone unless some may drop."""
        return Group(self.roster, **self._terms, series=True).new_setup()

    def adopt(self, threat):
        """Have the clients that join from now on, and their rounds, go by another threat."""
        self._terms["threat"] = threat
        self.policy = Policy(self.roster, self.codec, **self._terms)

    def new_value(self):
        lanes = np.arange(1, self.codec.segments[0].length + 1, dtype=np.uint32)
        return lanes * np.uint32(pow(3, next(self._numbers), 2**32))

    def join(self, index, context=b""):
        value = self.new_value()
        client = Client(
            self.identities[index], self.policy, value, context=context, ledger=NoLedger()
        )
        self._parties.append(Party(index, client, value))
        return self._parties[-1]

    def restore(self, party, saved):
        identity = self.identities[party.index]
        party.client = Client.restore(saved, identity, self.policy, ledger=NoLedger())

    def knowledge(self):
        stolen = [p.secrets for p in self._parties if p.index in self.colluders and p.secrets]
        return Knowledge({p: p.exchanges for p in self._parties}, stolen, self.codec)

    def exposed(self, among=None):
        """Return the honest clients in each sum that the server and the colluders can compute."""
        knowledge, sums = self.knowledge(), []
        for upload in knowledge.stripped_uploads():
            hidden = not np.array_equal(upload.lanes, _true_value(upload))
            assert hidden == bool(upload.unknown_masks)
        for combination in knowledge.exposed():
            assert np.array_equal(combination.lanes, _true_value(combination))
            if among is None or any(party in among for party, _ in combination.weights):
                sums.append({party.index for party, _ in combination.weights} - self.colluders)
        return sorted(filter(None, sums), key=sorted)


def _true_value(combination):
    terms = combination.weights.items()
    return sum(party.values[place] * np.uint32(times % 2**32) for (party, place), times in terms)


class Script:
    """A server that sends what the test tells it to. Each default is what an honest one sends."""

    def __init__(self, cohort, contexts=None, opening=None, **invite_changes):
        self.cohort, self._contexts = cohort, defaultdict(bytes, contexts or {})
        self.terms = Terms(replace(opening or cohort.round.terms.invite, **invite_changes))
        self.parties = [cohort.join(i, self._contexts[i]) for i in range(cohort.size)]
        self.keys, self.sealed, self.uploaded, self.signed, self.revealed = {}, {}, set(), {}, set()
        self._views, self._shown = {}, {}

    def __getitem__(self, index):
        return self.parties[index]

    def frame(self, index, message):
        return write_frame(message, index, self.terms.digest)

    def ask(self, index, message):
        reply = self[index].send(self.frame(index, message))
        return reply and message_of(reply)

    def invite(self, to=None):
        for index in range(self.cohort.size) if to is None else to:
            if keys := self.ask(index, self.terms.invite):
                self.keys[index] = keys.public + keys.signature
        return self

    def signed_keys(self, colluder, pair):
        return pair + self.terms.sign_keys(self._identity(colluder), colluder, pair)

    def list_keys(self, to=None, keys=None):
        keys = keys or self.keys
        for index in list(self.keys) if to is None else to:
            if shares := self.ask(index, KeyList(write_table(keys))):
                rows = [
                    shares.sealed[row * SEALED_BYTES :][:SEALED_BYTES] for row in range(len(keys))
                ]
                self.sealed[index] = dict(zip(sorted(keys.keys() - {index}), rows, strict=False))
                self._views[index] = self.terms.view(write_table(keys))
        return self

    def delivery(self, index, dealers=None):
        """Junk stands in for shares that were never dealt."""
        others = set(self.sealed if dealers is None else dealers) - {index}
        table = write_table({d: self.sealed.get(d, {}).get(index, JUNK) for d in others})
        return self.call(index, table) if self.terms.prepared else Delivery(table)

    def call(self, index, table):
        context = context_digest(self._contexts[index])
        return Call(self.cohort.codec.description, b"", context, table)

    def call_everyone(self, to=None, keys=None):
        for index in list(self.keys) if to is None else to:
            if self.ask(index, self.call(index, write_table(keys or self.keys))):
                self.uploaded.add(index)
        return self

    def deliver(self, to=None, dealers=None):
        for index in self.sealed if to is None else to:
            if self.ask(index, self.delivery(index, dealers)):
                self.uploaded.add(index)
        return self

    def confirm(self, to=None, survivors=None):
        names = write_indices(survivors or self.uploaded)
        for index in self.uploaded if to is None else to:
            self._shown[index] = survivors or self.uploaded
            if reply := self.ask(index, Survivors(names)):
                self.signed.setdefault(names, {})[index] = reply.signature
                if getattr(reply, "shares", b""):
                    self.revealed.add(index)
        return self

    def signatures(self, index, survivors):
        """All that can be had on this list: the colluders on it sign whatever they are asked to."""
        if self.terms.prepared:
            self.terms.take_task(self.cohort.codec, context_digest(self._contexts[index]))
        names, view = write_indices(survivors), self.terms.input_view(self._views[index])
        return self.signed.get(names, {}) | {
            colluder: self.terms.sign_survivors(self._identity(colluder), colluder, view, names)
            for colluder in self.cohort.colluders & set(survivors)
        }

    def unmask(self, to=None, survivors=None, signatures=None):
        for index in self.uploaded if to is None else to:
            listed = survivors or self._shown.get(index, self.uploaded)
            table = self.signatures(index, listed) if signatures is None else signatures
            if self.ask(index, Unmask(write_indices(listed), write_table(table))):
                self.revealed.add(index)
        return self

    def run_until(self, phase):
        steps = {"keys": self.invite, "shares": self.list_keys, "input": self.deliver}
        steps |= {"confirm": self.confirm, "unmask": self.unmask, "done": None}
        if self.terms.everyone:
            steps["input"] = self.call_everyone
        for name in itertools.takewhile(lambda name: name != phase, steps):
            if name in self.terms.exchanges:
                steps[name]()
        return self

    def _identity(self, colluder):
        assert colluder in self.cohort.colluders
        return self.cohort.identities[colluder]


class Meeting:
    """The real server. `faults[index, phase]` changes that reply, or withholds it if it is None."""

    def __init__(self, cohort, faults=None):
        self.server, self.faults, self.rejections = Server(cohort.round), faults or {}, []
        self.parties = [cohort.join(index) for index in range(cohort.size)]

    def reply(self, index):
        return self.parties[index].send(self.server.request(index))

    def collect(self):
        for index, request in self.server.requests():
            fault = self.faults.get((index, self.server.phase), lambda reply: reply)
            reply = fault and self.parties[index].send(request)
            try:
                if reply:
                    self.server.receive(index, fault(reply))
            except BadMessage as error:
                self.rejections.append(str(error))

    def run_until(self, phase):
        while self.server.phase != phase:
            self.collect()
            self.server.advance()
        return self

    def sums(self, included):
        """Finish the round, and assert that its result is the sum of these clients' inputs."""
        result = self.run_until("done").server.result
        assert result.included == list(included)
        assert np.array_equal(result.value, sum(self.parties[index].value for index in included))
        return self

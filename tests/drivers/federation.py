"""A real coordinator and real nodes, joined by a route in memory that can lose replies."""

import logging
from itertools import count

import pytest

from secagg import Identity, RoundAborted, SecAggError
from secagg.codecs import Sum
from secagg.codecs.base import blockwise
from secagg.parties.admission import task_context
from secagg.parties.coordinator import Coordinator
from secagg.parties.messages import Hello, MemberRequest, asks_input
from secagg.parties.node import Node
from secagg.parties.refusals import error_from, refusal_for
from secagg.parties.trust import Trust
from secagg.privacy.ledger import SimulatedIdentity

RUN_CONFIG = bytes(32)
SUM = Sum(0.0, bound=256)


def identities(how_many):
    """They descend by key, so that a node's number is not its index in a round."""
    made = (SimulatedIdentity.of(Identity.generate()) for _ in range(how_many))
    return sorted(made, key=lambda me: me.public.key, reverse=True)


def trusts(how_many, **settings):
    """Return the settings of nodes that are all on each other's rosters."""
    everyone = identities(how_many)
    return [Trust(me, [who.public for who in everyone], **settings) for me in everyone]


def refusal(reason):
    return error_from(f"secagg: {reason}")


def is_hello(request):
    return isinstance(request, Hello)


def is_step(request):
    return not is_hello(request)


def summed(segments, inputs):
    """Add up the pieces of each input in the clear, as a round does under masks."""
    sums = [segment.zeros() for segment in segments]
    for pieces in inputs:
        for segment, total, lanes in zip(segments, sums, blockwise(pieces, segments), strict=True):
            segment.add(total, lanes)
            segment.reduce(total)
    return sums


class Federation:
    """Node n holds 2^n unless `values` says otherwise, so a sum shows who is in it."""

    handler, renumbers = "train", True

    def __init__(self, settings, codec=SUM, roster=None, *, saving=False):
        self.codec, self.coordinator, self.saving = codec, Coordinator(roster), saving
        self.trusts, self.connected, self.values, self.faults = {}, {}, {}, {}
        self.task, self._tasks = b"", count()
        self.exchanges, self.answered, self.held_at_once = [], [], []
        for node, trust in enumerate(settings):
            self.join(node, trust)

    def join(self, node, trust):
        saved = {} if self.saving or trust.serves else None
        self.trusts[node], self.connected[node] = trust, Node(trust, self.channel(node), saved)

    def leave(self, node):
        del self.connected[node]
        return self.trusts[node]

    def fail(self, nodes, when, reply=None):
        """Have `nodes` give `reply`, by default none at all, to each request that meets `when`."""
        self.faults |= dict.fromkeys(nodes, (when, reply))

    def public(self, node):
        return self.trusts[node].identity.public

    def attendance(self, group=()):
        return self.coordinator.introductions.attendance(self.nodes(), self, group)

    def run(self, *, again=False, group=(), **options):
        """Run a round on a new task, or `again` on the last one."""
        self.task = self.task if again else b"task %d" % next(self._tasks)
        present = self.attendance(group)
        self.exchanges, self.answered, self.held_at_once = [], [], []
        return self.coordinator.run(self.codec, present, self, group=group, **options)

    def abort(self, **options):
        with pytest.raises(RoundAborted) as caught:
            self.run(**options)
        return caught.value

    @property
    def input_requests(self):
        """One request from each exchange of the last run that asked for inputs."""
        firsts = (next(iter(requests.values())) for requests in self.exchanges)
        return list(filter(asks_input, firsts))

    def exchange(self, requests, at_once=None):
        if requests:
            self.exchanges.append(requests)
            self.held_at_once.append(at_once)
        for node, request in requests.items():
            when, reply = self.faults.get(node, (None, None))
            if not (when and when(request)):
                reply = self._answer(node, request)
            if reply is not None:
                self.answered.append(node)
                yield node, reply

    def unmasking(self):
        return [self]

    def nodes(self):
        return list(self.connected)

    def context(self, run_config, spec):
        return task_context(self.task, run_config, spec)

    def channel(self, node):
        return "test", b"address %d" % node

    def name(self, node, owner=None):
        return f"node {node} ({owner})" if owner else f"node {node}"

    def _answer(self, node, request):
        own = self.connected[node]
        try:
            if is_hello(request):
                return own.introduce(request, RUN_CONFIG, b"")
            if isinstance(request, MemberRequest):
                return own.serve(request)
            return own.answer(
                request,
                lambda spec: self.codec,
                lambda: self.values.get(node, 2.0**node),
                context=self.context(RUN_CONFIG, request.spec or b""),
                task=lambda: self.task,
            )
        except SecAggError as error:
            return error_from(refusal_for(error, logging.getLogger(__name__)))

"""A node's answers to a `Coordinator`, for any codec and under any driver."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from secagg.codecs.base import Codec
from secagg.crypto.identity import PublicIdentity
from secagg.errors import Refusal
from secagg.parties import admission
from secagg.parties.member import Member
from secagg.parties.messages import Hello, Introduction, MemberRequest, NodeTerms, Step
from secagg.parties.sender import Sender
from secagg.parties.task_ledger import TaskLedger
from secagg.parties.trust import Trust
from secagg.privacy.ledger import Ledger
from secagg.protocol.committee.member import CommitteeMember


class Node:
    """Plays the roles that `trust` gives it, at the address that `channel` names.

    A node whose process ends after each message gives `saved`, from which each role reads its state
    and to which it writes it back. Any other node keeps this object, and with it its series.
    """

    def __init__(
        self, trust: Trust, channel: tuple[str, bytes], saved: dict[str, bytes] | None = None
    ) -> None:
        self._trust, self._channel, self._saved = trust, channel, saved
        own = trust.ledger if trust.identity else Ledger(trust.ledger, channel[1])
        self._ledger = TaskLedger(own, trust.identity, trust.label)
        self._member: Member | None = None

    def introduce(
        self, hello: Hello, run_config: bytes, settings: bytes, *, whole_roster: bool = False
    ) -> bytes:
        """Return the node's terms and its proof of identity.

        With `whole_roster` it asks the server to count on everyone on its roster, even if it would
        accept a round among some of them.
        """
        trust = self._trust.updated(hello.roster)
        pinned = not trust.committee and (whole_roster or trust.membership.pins_roster(series=True))
        terms = NodeTerms(
            trust.threat,
            trust.min_contributors,
            _keys(trust.roster if pinned else ()),
            run_config,
            settings,
            _keys(trust.committee),
            trust.min_senders,
        )
        said = Introduction(terms, senders=_keys(trust.roster if trust.serves else ()))
        if trust.identity is not None:
            said.identity = trust.identity.public.key
            said.signature = admission.prove(trust.identity, hello.challenge, *self._channel)
        return msgspec.msgpack.encode(said)

    def serve(self, asked: MemberRequest) -> bytes:
        """Answer a request as a committee member."""
        trust, saved = self._trust, self._saved
        if trust.identity is None or not trust.serves or saved is None:
            raise Refusal("this node is not a member of a committee")
        party = trust.identity, trust.roster
        options: dict[str, Any] = {"ledger": trust.ledger, **trust.member_limits}
        if state := saved.get("committee"):
            member = CommitteeMember.restore(state, *party, **options)
        else:
            member = CommitteeMember(*party, **options)
        try:
            return member.respond(asked.request)
        finally:
            saved["committee"] = member.save()

    def answer(
        self,
        step: Step,
        codec: Callable[[bytes], Codec[Any]],
        value: Callable[[], object],
        *,
        context: bytes,
        task: Callable[[], bytes],
    ) -> bytes:
        """Answer a request as a series client or a sender.

        `codec` builds the codec from the step's spec, and `task` hashes the task for the ledger.
        """
        saved, self._ledger.task = self._saved, task
        # A node that outlives its messages would otherwise keep the roster that it began with.
        trust = self._trust.updated() if saved is None else self._trust
        books: dict[str, Any] = {"ledger": self._ledger, "budget": trust.budget}
        if trust.committee:
            if step.spec is None or trust.identity is None:
                raise Refusal("this node sends only in its committee's rounds")
            sender = Sender(trust.identity, trust.committee, min_senders=trust.min_senders, **books)
            return sender.respond(step.request, codec(step.spec), value, context=context)
        policy = trust.membership if step.spec is None else trust.policy(codec(step.spec))
        if saved is None:
            self._member = self._member or Member(trust.identity, **books)
            return self._member.respond(step.request, policy, value, context=context)
        state = saved.pop("series", None) or Member(trust.identity).save()
        member = Member.restore(state, trust.identity, **books)
        try:
            return member.respond(step.request, policy, value, context=context)
        finally:
            saved["series"] = member.save()


def _keys(identities: Iterable[PublicIdentity]) -> tuple[bytes, ...]:
    return tuple(sorted(identity.key for identity in identities))

"""A node's side of a round of any codec: one Flower message in, one out."""

import logging
from collections.abc import Callable
from contextlib import nullcontext

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from secagg.codecs.base import Codec
from secagg.drivers.flower import storage, wire
from secagg.drivers.flower.rewinding import once_per_round
from secagg.drivers.flower.simulation import simulated
from secagg.errors import Reason, Refusal
from secagg.parties.messages import REQUEST, Hello, MemberRequest, Step, decode
from secagg.parties.node import Node
from secagg.parties.refusals import refusal_for
from secagg.parties.trust import Trust

_LOG = logging.getLogger("secagg.flower")
_DEFAULT_TRUST = Trust()


def answer_round(
    message: Message,
    context: Context,
    codec: Callable[[bytes], Codec[object]],
    value: Callable[[Message], object],
    *,
    trust: Trust = _DEFAULT_TRUST,
    settings: bytes = b"",
) -> Message:
    """Return a node's reply to any message from a `Coordinator`.

    It raises nothing. If the node refuses the message or fails, the reply is an error with a fixed
    reason, and the details stay in the node's log.

    - `codec` builds the round's codec from the server's `spec`. Take only shapes from there: the
      bound, clip and noise must be the node's own. It must not touch private data. It may raise
      `Refusal`.
    - `value` computes the input from a message that holds the server's `content`. Its result is
      never stored. If it fails, the server learns only how many nodes did. It may raise `Refusal`
      to leave the round openly, for a reason that does not depend on private data.
    - `trust` holds the node's default settings, which the node config overrides.
    - `settings` are public bytes that the server can read with `Coordinator.settings`.

    >>> from flwr.clientapp import ClientApp
    >>> from secagg.codecs import BitmapUnion
    >>> app = ClientApp()
    >>> @app.query("union")
    ... def offer(message, context):
    ...     return answer_round(message, context, lambda _: BitmapUnion(100), lambda _: {3, 7})
    """

    def reply() -> Message:
        own = simulated(trust, context).configured(context.node_config)
        return reply_to_round(message, context, codec, value, own, settings)

    return guarded(message, reply)


def reply_to_round(
    message: Message,
    context: Context,
    codec: Callable[[bytes], Codec[object]],
    value: Callable[[Message], object],
    trust: Trust,
    settings: bytes,
) -> Message:
    if wire.RECORD not in message.content:
        kind = message.metadata.message_type
        raise Refusal(
            f"this node requires secure aggregation, and refuses a plain {kind!a}"
        ).because(Reason.PLAIN_REQUEST)
    request, channel = decode(REQUEST, wire.unpack(message.content)), wire.channel(context.node_id)
    if isinstance(request, Hello):
        payload = Node(trust, channel).introduce(request, _run_config(context), settings)
    else:
        # The secrets are taken out, so that the app never sees them and no crash can reuse them.
        saved = storage.take(context)
        try:
            if isinstance(request, MemberRequest):
                payload = Node(trust, channel, saved).serve(request)
            else:
                payload = _step(request, message, context, trust, saved, codec, value)
        finally:
            storage.store(context, saved)
    return Message(RecordDict({wire.RECORD: wire.pack(payload)}), reply_to=message)


def private_errors(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A mod that keeps the text of a handler's exceptions in the node's log.

    Flower would send that text to the server, and it may hold private data. `SecureMod` does the
    same for the handlers that it guards.

    >>> from flwr.clientapp import ClientApp
    >>> app = ClientApp(mods=[private_errors])
    """
    return guarded(message, lambda: call_next(message, context))


def guarded(message: Message, reply: Callable[[], Message]) -> Message:
    """Turn a failure into an error reply. Flower itself would send any exception's text."""
    try:
        return reply()
    except Exception as error:
        refusal = Error(ErrorCode.MOD_FAILED_PRECONDITION, refusal_for(error, _LOG))
        return Message(refusal, reply_to=message)


def _run_config(context: Context) -> bytes:
    return wire.fingerprint(sorted(context.run_config.items()))


def _step(
    step: Step,
    message: Message,
    context: Context,
    trust: Trust,
    saved: dict[str, bytes],
    codec: Callable[[bytes], Codec[object]],
    value: Callable[[Message], object],
) -> bytes:
    round_context = b""
    if step.spec is not None:
        message.content = RecordDict({k: v for k, v in message.content.items() if k != wire.RECORD})
        route = message.metadata.message_type, message.metadata.group_id
        round_context = wire.round_context(*route, _run_config(context), step.spec, message.content)

    def private_value() -> object:
        can_repeat = not (trust.committee or trust.threat.dropout)
        round = round_context + step.round
        try:
            with once_per_round(context.state, saved, round) if can_repeat else nullcontext():
                return value(message)
        except Refusal as refusal:
            raise Refusal(str(refusal)).because(Reason.FAILED) from None

    return Node(trust, wire.channel(context.node_id), saved).answer(
        step,
        codec,
        private_value,
        context=round_context,
        task=lambda: wire.task_of(message.metadata.message_type, message.content),
    )

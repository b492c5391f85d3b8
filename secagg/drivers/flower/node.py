"""A node's side of a round of any codec: one Flower message in, one out."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from flwr.app import Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from secagg.codecs.base import Codec
from secagg.drivers.flower import storage, wire
from secagg.drivers.flower.trust import Trust
from secagg.errors import Refusal, SecAggError
from secagg.protocol.client import Client
from secagg.protocol.messages import Phase

_LOG = logging.getLogger("secagg.flower")
_REQUEST = msgspec.msgpack.Decoder[wire.Hello | wire.Step](wire.Hello | wire.Step)
_DEFAULT_TRUST = Trust()

_PRIVATE_FAILURE = "this node has nothing to send; only its own log says why"


def answer_round(
    message: Message,
    context: Context,
    codec: Callable[[bytes], Codec[object]],
    value: Callable[[Message], object],
    *,
    trust: Trust = _DEFAULT_TRUST,
    settings: bytes = b"",
) -> Message:
    """Answer any message from a `Coordinator`, and refuse all others.

    - `codec` builds the round's codec from the server's `spec`. Take only shapes from there: the
      bound, clip and noise must be the node's own. It runs in every phase, and must not touch
      private data. It may raise `Refusal`, whose text the server sees.
    - `value` computes the input from a message that holds the server's `content`. It runs once, and
      its result is never stored. If it fails, the server learns only that.
    - `trust` holds defaults, which the node config overrides.
    - `settings` are public bytes that the server can read with `Coordinator.settings`.

    >>> from flwr.clientapp import ClientApp
    >>> from secagg.codecs import BitmapUnion
    >>> app = ClientApp()
    >>> @app.query("union")
    ... def offer(message, context):
    ...     return answer_round(message, context, lambda _: BitmapUnion(100), lambda _: {3, 7})
    """

    def reply() -> Message:
        if wire.RECORD not in message.content:
            kind = message.metadata.message_type
            raise Refusal(f"this node requires secure aggregation, and refuses a plain {kind!a}")
        own = trust.configured(context.node_config)
        request = wire.decode(_REQUEST, wire.unpack(message.content))
        if isinstance(request, wire.Hello):
            payload = _introduce(request, context, own, settings)
        else:
            payload = _step(request, message, context, own, codec, value)
        return Message(RecordDict({wire.RECORD: wire.pack(payload)}), reply_to=message)

    return guarded(message, reply)


def guarded(message: Message, reply: Callable[[], Message]) -> Message:
    """Turn a failure into an error reply. Flower itself would send any exception's text."""
    try:
        return reply()
    except SecAggError as error:
        _LOG.warning("secagg: %s", error)
        reason = str(error)
    except Exception:
        _LOG.exception("secagg: this node cannot answer")
        reason = _PRIVATE_FAILURE
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, f"secagg: {reason}"), reply_to=message)


@contextmanager
def touching_private_data() -> Iterator[None]:
    """Make all failures look alike: even which tensor broke its bound says something."""
    try:
        yield
    except Exception:
        _LOG.exception("secagg: the app failed, or its result cannot be sent")
        raise Refusal(_PRIVATE_FAILURE) from None


def _run_config(context: Context) -> bytes:
    return wire.fingerprint(sorted(context.run_config.items()))


def _introduce(hello: wire.Hello, context: Context, trust: Trust, settings: bytes) -> bytes:
    terms = wire.Terms(trust.threat, trust.min_contributors, _run_config(context), settings)
    introduction = wire.Introduction(terms)
    if trust.identity is not None:
        introduction.identity = trust.identity.public.key
        introduction.signature = trust.identity.sign(
            wire.HELLO_PURPOSE, hello.challenge, context.node_id
        )
    return msgspec.msgpack.encode(introduction)


def _step(
    step: wire.Step,
    message: Message,
    context: Context,
    trust: Trust,
    codec: Callable[[bytes], Codec[object]],
    value: Callable[[Message], object],
) -> bytes:
    # Taken first, so that any failure ends this node's part, and the app never sees the secrets.
    saved = storage.take(context)
    route = message.metadata.message_type, message.metadata.group_id
    round_context = wire.round_context(*route, _run_config(context), step.task)
    policy = trust.policy(codec(step.task.spec))
    if step.opens_round:
        client = Client(trust.identity, policy, context=round_context)
    elif saved is None:
        raise Refusal("this node has no round in progress, or has used its state for it already")
    elif saved.round_context != round_context:
        raise Refusal("the task differs from the one that this round began with")
    else:
        client = Client.restore(saved.client, trust.identity, policy)

    if client.phase is Phase.INPUT:
        content = {key: record for key, record in message.content.items() if key != wire.RECORD}
        message.content = RecordDict(content)
        if wire.fingerprint(message.content) != step.task.content:
            raise Refusal("the content differs from what the server announced to the round")
        with touching_private_data():
            client.provide(value(message))
    reply = client.respond(step.request)
    if not client.done:
        storage.store(context, storage.Saved(client.save(), round_context))
    return reply

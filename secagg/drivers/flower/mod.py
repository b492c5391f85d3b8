"""The client mod: it runs the app's handler within a secure round, and refuses all else."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
from flwr.app import ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from secagg.codecs.base import Codec
from secagg.drivers.flower import storage, wire
from secagg.drivers.flower.averaging import update_of
from secagg.drivers.flower.node import guarded, reply_to_round
from secagg.drivers.flower.settings import SPEC, MeanTerms, mean_for
from secagg.drivers.flower.simulation import simulated
from secagg.errors import InputError, Reason, Refusal, UsageError
from secagg.parties.fedavg.settings import DEFAULT_BITS, NodeSettings
from secagg.parties.fedavg.update import Update
from secagg.parties.messages import decode
from secagg.parties.trust import Trust, own_settings
from secagg.protocol.threat import MALICIOUS, MIN_CONTRIBUTORS, Threat

_LOG = logging.getLogger("secagg.flower")
_WEIGHTS = "secagg-weights"


class SecureMod:
    """A mod that lets a `ClientApp`'s training and evaluation results leave only within a mean.

    Put it first in the app's own `mods`, so that it guards every handler. The server needs a
    `SecureGrid`. The node config names the node's identity and its roster, except in Flower's
    simulation. It also overrides any argument, as `secagg-weight-key` does `weight_key`.

    - `weight_key` is the name of the metric that holds the node's weight.
    - `max_norm` gives every node weight 1, and clips its change from the received model to this
      norm. Each value then takes about `bits` to upload.
    - `epsilon` and `delta` make all that the node ever sends differentially private. It then sends
      no metrics, and just under a third of the nodes may drop out. The server chooses the norm, and
      how many rounds share the epsilon, unless the node states `max_norm` or `rounds`.
    - `min_senders` is as in `Sender`, where the node config names a committee.
    - `threat`, `min_contributors` and `fixed_roster` are as in `Policy`.
    - `plain_queries` lists message types, such as "query.status", that the node answers in the
      clear. It refuses all other queries.
    - `clip` cuts finite floats to `bound`. The mean needs no range, so `bound` has no other effect.

    >>> from flwr.clientapp import ClientApp
    >>> app = ClientApp(mods=[SecureMod()])
    """

    def __init__(
        self,
        *,
        weight_key: str = "num-examples",
        max_norm: float | None = None,
        bits: int = DEFAULT_BITS,
        epsilon: float | None = None,
        delta: float | None = None,
        rounds: int | None = None,
        min_senders: int | None = None,
        threat: Threat = MALICIOUS,
        min_contributors: int = MIN_CONTRIBUTORS,
        fixed_roster: bool = False,
        plain_queries: Iterable[str] = (),
        clip: bool = False,
        bound: float = 1000.0,
    ) -> None:
        if not isinstance(weight_key, str):
            raise UsageError("weight_key must be the name of a metric")
        trust = Trust(None, (), threat, min_contributors, fixed_roster, min_senders=min_senders)
        self._settings = NodeSettings(trust, max_norm, bits, epsilon, delta, rounds, clip, bound)
        self._flower_settings: dict[str, Any] = {
            "weight_key": weight_key,
            "plain_queries": _checked_queries(plain_queries),
        }

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        return guarded(message, lambda: self._reply(message, context, call_next))

    def _reply(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        settings = self._flower_settings | own_settings(context.node_config, *self._flower_settings)
        weight_key, kind = settings["weight_key"], message.metadata.message_type
        if kind in _checked_queries(settings["plain_queries"]):
            return _plain_reply(message, context, call_next, weight_key)
        if wire.category(kind) not in (MessageType.TRAIN, MessageType.EVALUATE):
            raise Refusal(
                f"this node refuses {kind!a}, which is not among its plain queries"
            ).because(Reason.PLAIN_REQUEST)
        defaults = replace(self._settings, trust=simulated(self._settings.trust, context))
        own, codecs = defaults.configured(context.node_config), list[Codec[Update]]()

        def codec(spec: bytes) -> Codec[Update]:
            codecs.append(mean_for(kind, message.content, decode(SPEC, spec), own.limit))
            return codecs[-1]

        def update(request: Message) -> Update:
            def train() -> Update:
                reply = _content(call_next(request, context))
                return update_of(reply, weight_key, wire.trains(kind))

            weights = dict(context.state.config_records.get(_WEIGHTS, {}))
            sent = own.update(train, codecs[-1], weights, kind)
            if weights:
                context.state[_WEIGHTS] = ConfigRecord(weights)
            return sent

        terms = msgspec.msgpack.encode(MeanTerms(weight_key, own.limit))
        return reply_to_round(message, context, codec, update, own.trust, terms)


def _checked_queries(types: Iterable[str]) -> frozenset[str]:
    listed = frozenset(types.replace(",", " ").split() if isinstance(types, str) else types)
    for kind in listed:
        if not isinstance(kind, str) or wire.category(kind) != MessageType.QUERY:
            raise UsageError(f"plain_queries holds types such as 'query.status', not {kind!r}")
    return listed


def _content(reply: Message) -> RecordDict:
    if reply.has_error():
        raise InputError(f"the app answered with an error: {reply.error.reason}")
    return reply.content


def _plain_reply(
    message: Message, context: Context, call_next: ClientAppCallable, weight_key: str
) -> Message:
    # A query that reports the node's state must not find a round's secrets there.
    saved, weights = storage.take(context), context.state.pop(_WEIGHTS, None)
    try:
        content = _content(call_next(message, context))
        if content.array_records or any(weight_key in record for record in content.values()):
            raise InputError(f"a plain query may return neither arrays nor {weight_key!r}")
        return Message(content, reply_to=message)
    except Exception:
        _LOG.exception("secagg: the app failed, or its result cannot be sent")
        raise Refusal("the query failed").because(Reason.FAILED) from None
    finally:
        storage.store(context, saved)
        if weights is not None:
            context.state[_WEIGHTS] = weights

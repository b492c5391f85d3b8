"""The client mod: it runs the app's handler within a secure round, and refuses all else."""

from collections.abc import Iterable

import msgspec
from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from secagg.codecs.tensors import Weighted
from secagg.drivers.flower import averaging, storage, wire
from secagg.drivers.flower.joined import Joined
from secagg.drivers.flower.node import answer_round, guarded, touching_private_data
from secagg.drivers.flower.trust import Trust, own_settings
from secagg.errors import InputError, Refusal, UsageError
from secagg.protocol.threat import MALICIOUS, MIN_CLIENTS, Threat


class SecureMod:
    """Make a `ClientApp` send its training and evaluation results only within a weighted mean.

    Put it first in the app's own `mods`, so that it guards every handler. The node config names the
    identity and the roster, and overrides any argument: `secagg-max-weight` for `max_weight`.

    - `bound`: the largest magnitude in a float array. A node with a larger value drops out of the
      round, or with `clip` clips it.
    - `precision`: the largest error in the mean.
    - `weight_key`, `max_weight`: the metric that holds the weight, and its largest value.
    - `metric_bound`: the largest magnitude of any other metric.
    - `threat`, `min_contributors`, `fixed_roster`: as in `Policy`.
    - `plain_queries`: message types, such as "query.status", that are answered in the clear.

    >>> from flwr.clientapp import ClientApp
    >>> app = ClientApp(mods=[SecureMod(bound=50, max_weight=60_000)])
    """

    def __init__(
        self,
        *,
        bound: float = 1000.0,
        precision: float = 1e-6,
        clip: bool = False,
        max_weight: int = 1_000_000,
        weight_key: str = "num-examples",
        metric_bound: float = 100_000.0,
        threat: Threat = MALICIOUS,
        min_contributors: int = MIN_CLIENTS,
        fixed_roster: bool = False,
        plain_queries: Iterable[str] = (),
    ) -> None:
        self._settings = averaging.Settings(
            bound, precision, clip, max_weight, weight_key, metric_bound
        )
        self._trust = Trust(None, (), threat, min_contributors, fixed_roster)
        self._plain_queries = _checked_queries(plain_queries)

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        return guarded(message, lambda: self._reply(message, context, call_next))

    def _reply(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        chosen = msgspec.structs.asdict(self._settings)
        chosen["plain_queries"] = self._plain_queries
        chosen |= own_settings(context.node_config, *chosen)
        plain_queries = _checked_queries(chosen.pop("plain_queries"))
        settings = averaging.Settings(**chosen)
        kind = message.metadata.message_type
        if kind in plain_queries:
            return _plain_reply(message, context, call_next, settings.weight_key)
        if kind.partition(".")[0] not in ("train", "evaluate"):
            raise Refusal(f"this node refuses {kind!a}, which is not among its plain queries")
        tensors: list[averaging.Tensor] = []

        def codec(spec: bytes) -> Joined:
            tensors.extend(wire.decode(averaging.TENSORS, spec))
            if tensors and kind.startswith("evaluate"):
                raise Refusal("an evaluation round may hold no arrays")
            return averaging.mean_codec(tensors, settings)

        def value(request: Message) -> list[Weighted]:
            return averaging.to_input(_content(call_next(request, context)), tensors, settings)

        announced = msgspec.msgpack.encode(settings)
        return answer_round(message, context, codec, value, trust=self._trust, settings=announced)


def _checked_queries(types: Iterable[str]) -> frozenset[str]:
    listed = frozenset(types.replace(",", " ").split() if isinstance(types, str) else types)
    for kind in listed:
        if not isinstance(kind, str) or kind.partition(".")[0] != "query":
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
    saved = storage.take(context)
    try:
        with touching_private_data():
            content = _content(call_next(message, context))
            if content.array_records or any(weight_key in record for record in content.values()):
                raise InputError(f"a plain query may return neither arrays nor {weight_key!r}")
            return Message(content, reply_to=message)
    finally:
        if saved is not None:
            storage.store(context, saved)

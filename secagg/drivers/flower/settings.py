"""The mod's settings for the mean, and the codec that follows from them on both sides."""

import msgspec
from flwr.app import RecordDict

from secagg.codecs.base import Codec
from secagg.drivers.flower import wire
from secagg.drivers.flower.averaging import arrays_of
from secagg.errors import Reason, Refusal, UsageError
from secagg.parties.fedavg.clipping import NormLimit
from secagg.parties.fedavg.settings import training_mean
from secagg.parties.fedavg.update import Update, UpdateMean


class MeanTerms(msgspec.Struct, frozen=True):
    """What a mod tells the server of its own terms for the mean."""

    weight_key: str
    limit: NormLimit | None


class Spec(msgspec.Struct, frozen=True):
    """What the server tells a mod of a round."""

    arrays_key: str
    fixed: tuple[str, ...]
    """Arrays of whole numbers, which must get no noise even once FedAvg has made them floats."""


def mean_for(
    message_type: str,
    content: RecordDict,
    spec: Spec,
    limit: NormLimit | None,
    turns: int | None = None,
) -> Codec[Update]:
    """Return the codec of a round, the same on a node as on the server, which adds `turns`."""
    if not wire.trains(message_type):
        if limit and limit.privacy:
            raise Refusal("with an epsilon this node sends no evaluation").because(
                Reason.NO_EVALUATION
            )
        return UpdateMean(message_type, None)
    if not (received := content.array_records.get(spec.arrays_key)):
        raise UsageError(
            "secure training needs initial arrays with the names and shapes of the replies"
        )
    return training_mean(message_type, arrays_of(received), spec.fixed, limit, turns)


MEAN_TERMS = msgspec.msgpack.Decoder(MeanTerms)
SPEC = msgspec.msgpack.Decoder(Spec)

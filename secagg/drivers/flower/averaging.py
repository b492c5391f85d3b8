"""A FedAvg reply as the input of a weighted mean, and the mean as a FedAvg reply."""

from typing import Any

from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict

from secagg.codecs.model_mean import checked_weight
from secagg.drivers.flower.arrays import view_of
from secagg.errors import InputError
from secagg.parties.fedavg.update import Arrays, Update


def arrays_of(record: ArrayRecord) -> Arrays:
    return {name: view_of(array) for name, array in record.items()}


def update_of(reply: RecordDict, weight_key: str, with_arrays: bool) -> Update:
    """Take the arrays, weight and metrics from the app's reply. All else is discarded."""
    if len(reply.metric_records) != 1:
        raise InputError("the reply must hold exactly one MetricRecord")
    metrics: dict[str, Any] = dict(next(iter(reply.metric_records.values())))
    if weight_key not in metrics:
        raise InputError(f"the reply needs the metric {weight_key!r}")
    weight = checked_weight(metrics.pop(weight_key), clients=1)
    if not (with_arrays and weight):
        return Update({}, weight, metrics)
    if len(reply.array_records) != 1:
        raise InputError("the reply must hold exactly one ArrayRecord")
    arrays = next(iter(reply.array_records.values()))
    return Update(arrays_of(arrays), weight, metrics)


def as_reply(mean: Update, weight_key: str, arrays_key: str) -> RecordDict:
    weight = int(mean.weight) if mean.weight.is_integer() else mean.weight
    numbers: dict[str, Any] = {**(mean.metrics or {}), weight_key: weight}
    arrays = ArrayRecord({name: Array(values) for name, values in mean.arrays.items()})
    return RecordDict(
        {"metrics": MetricRecord(numbers), **({arrays_key: arrays} if arrays else {})}
    )

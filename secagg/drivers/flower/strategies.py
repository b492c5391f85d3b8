"""What the driver knows of Flower's strategies: which of them need only the mean."""

from flwr.serverapp.strategy import (
    DifferentialPrivacyClientSideFixedClipping,
    FedAdagrad,
    FedAdam,
    FedAvg,
    FedAvgM,
    FedYogi,
    Strategy,
)
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from secagg.errors import UsageError

# A strategy is judged by which class defines its methods, since FedMedian inherits from FedAvg too.
_AVERAGING = (Strategy, FedAvg, FedAvgM, FedAdam, FedYogi, FedAdagrad)
_METHODS = ("aggregate_train", "aggregate_evaluate")
_METRIC_FUNCTIONS = ("train_metrics_aggr_fn", "evaluate_metrics_aggr_fn")


def checked_strategy(strategy: Strategy, needs_only_mean: bool) -> FedAvg:
    """Refuse a strategy that would go wrong unseen, as a median of one reply would."""
    # This wrapper only adds noise to the mean, but an accountant would need each node's weight.
    if type(strategy) is DifferentialPrivacyClientSideFixedClipping and not strategy.accountant:
        strategy = strategy.strategy
    name = type(strategy).__name__
    overriding = [
        kind
        for kind in type(strategy).__mro__
        if kind not in _AVERAGING and any(method in vars(kind) for method in _METHODS)
    ]
    if not isinstance(strategy, FedAvg) or any(
        k.__module__.startswith("flwr.") for k in overriding
    ):
        raise UsageError(
            f"{name} is not known to work without each node's own update, which secure aggregation "
            "hides; use FedAvg, FedProx, FedAvgM, FedAdam, FedYogi, FedAdagrad, or client-side "
            "fixed clipping with no accountant"
        )
    custom = [m for m in _METHODS if any(m in vars(owner) for owner in (strategy, *overriding))]
    custom += [f for f in _METRIC_FUNCTIONS if getattr(strategy, f) is not aggregate_metricrecords]
    if custom and not needs_only_mean:
        raise UsageError(
            f"{name} has its own {custom[0]}, which would get a single reply that holds the "
            "weighted mean; if that is all it needs, pass needs_only_mean=True"
        )
    return strategy

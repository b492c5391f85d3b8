"""All of a FedAvg node's settings, and the codec and the update that follow from them."""

import logging
from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from secagg._checks import flag, positive_number, whole_number
from secagg.codecs.base import Codec
from secagg.errors import InputError, Refusal, UsageError
from secagg.parties.fedavg.clipping import ClippedUpdateMean, NormLimit
from secagg.parties.fedavg.update import Arrays, Update, UpdateMean
from secagg.parties.settings import stated_privacy
from secagg.parties.trust import Trust, own_settings
from secagg.privacy.target import MAX_ROUNDS
from secagg.protocol.threat import for_noised_sums

DEFAULT_BITS = 16

_LOG = logging.getLogger("secagg")


@dataclass(frozen=True)
class NodeSettings:
    """Each field but `trust` has a key of the same name in the node config."""

    trust: Trust = field(default_factory=Trust)
    max_norm: float | None = None
    bits: int = DEFAULT_BITS
    epsilon: float | None = None
    delta: float | None = None
    rounds: int | None = None
    clip: bool = False
    bound: float = 1000.0

    def __post_init__(self) -> None:
        flag("clip", self.clip)
        object.__setattr__(self, "bound", positive_number("bound", self.bound))

    def configured(self, node_config: Mapping[str, object]) -> Self:
        """Return a copy in which whatever the node config sets takes precedence."""
        own = replace(self, **own_settings(node_config, *(each.name for each in fields(self))))
        limit, trust = own.limit, self.trust.configured(node_config)
        if limit and limit.privacy:
            trust = replace(trust, threat=for_noised_sums(trust.threat))
        return replace(own, trust=trust)

    @cached_property
    def limit(self) -> NormLimit | None:
        """The norm limit, if there is one.

        A setting that would have no effect is refused, so that nobody mistakes it for protection.
        """
        privacy, norm, rounds = stated_privacy(self.epsilon, self.delta), self.max_norm, self.rounds
        if rounds is not None and privacy is None:
            raise UsageError("rounds needs epsilon and delta")
        if norm is None and privacy is None:
            return None
        return NormLimit(
            None if norm is None else positive_number("max_norm", norm),
            whole_number("bits", self.bits, 8, 32),
            privacy,
            None if rounds is None else whole_number("rounds", rounds, 1, MAX_ROUNDS),
        )

    def update(
        self,
        train: Callable[[], Update],
        codec: Codec[Update],
        weights: MutableMapping[str, Any],
        handler: str,
    ) -> Update:
        """Return what the node sends. The driver keeps `weights`, each handler's last weight.

        If training fails the node sends that weight with no change, because a total that fell by
        it would tell whose training had failed.
        """
        # Here a failure shows no total weight, since it ends the round or hides in the noise.
        if codec.noised or not (self.trust.threat.dropout or self.trust.committee):
            return self._trained(train)
        try:
            codec.check(update := self._trained(train))
        except Exception:
            if handler not in weights:
                raise
            _LOG.exception("secagg: the app failed, so this node sends no change")
            return Update({}, weights[handler], None)
        weights[handler] = update.weight
        return update

    def _trained(self, train: Callable[[], Update]) -> Update:
        try:
            update, bound = train(), self.bound
        except Refusal as error:  # leaving the round would show that the app had failed
            raise InputError("the app failed") from error
        if not self.clip:
            return update
        arrays = {
            name: np.where(np.isfinite(x), x.clip(-bound, bound), x) if x.dtype.kind == "f" else x
            for name, x in update.arrays.items()
        }
        return update._replace(arrays=arrays)


def training_mean(
    task: str,
    received: Arrays,
    fixed: Collection[str],
    limit: NormLimit | None,
    turns: int | None = None,
) -> Codec[Update]:
    if limit:
        return ClippedUpdateMean(received, fixed, limit, turns)
    return UpdateMean(task, received)

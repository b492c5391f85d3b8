"""Identities for the nodes of Flower's simulation, which have no config in which to name one.

Anyone can work these keys out, so no deployed node may ever use them. A message, a run config and
`context.state` are the server's to write, and a deployed node's config can look like a simulated
one's. So the mode rests on none of them, but on who calls the app: Flower's simulation engine.
"""

import logging
import tempfile
import traceback
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from flwr.app import Context

from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import UsageError
from secagg.parties.trust import Trust

_LOG = logging.getLogger("secagg.flower")
# These modules call a simulated app: one in Ray's workers, and one in the engine's own process.
_ENGINE = ("flwr.simulation.ray_transport.ray_actor", "flwr.server.superlink.fleet.vce.vce_api")
_ENGINE_CONFIG = {"partition-id", "num-partitions"}


def simulated(trust: Trust, context: Context) -> Trust:
    """Return `trust` with an identity and a roster if this node is simulated, or else as it is."""
    config = context.node_config
    if trust.identity or "secagg-identity" in config:
        return trust
    if not _called_by_the_engine():
        if config.keys() == _ENGINE_CONFIG and trust.threat.server == "malicious":
            raise UsageError(
                "the node config needs secagg-identity and secagg-roster; if this is Flower's "
                "simulation, secagg does not recognise its engine, so install a version of Flower "
                "that secagg's flower extra admits"
            )
        return trust
    return replace(
        trust,
        identity=_identity(context.run_id, int(config["partition-id"])),
        roster=_roster(context.run_id, int(config["num-partitions"])),
        ledger=Path(tempfile.gettempdir(), f"secagg-simulation-{context.run_id}"),
    )


def _called_by_the_engine() -> bool:
    callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(caller in _ENGINE for caller in callers)


def _identity(run: int, partition: int) -> Identity:
    return Identity._from_seed(digest("simulated-identity", run, partition))


@lru_cache(maxsize=1)
def _roster(run: int, nodes: int) -> tuple[PublicIdentity, ...]:
    _LOG.warning("secagg: this is a simulation, so its %d nodes get made-up identities", nodes)
    return tuple(_identity(run, partition).public for partition in range(nodes))

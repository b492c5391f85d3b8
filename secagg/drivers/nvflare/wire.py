"""What travels in NVFlare's tasks and results."""

import msgspec
import numpy as np
from nvflare.app_common.abstract.fl_model import FLModel

from secagg.parties.fedavg.settings import NormLimit
from secagg.parties.fedavg.update import Arrays
from secagg.protocol.messages import Bytes32, Count
from secagg.protocol.threat import Threat

TASK = "secagg-1"
DRIVER = "nvflare"
# A task holds a challenge, or a request. One for an input comes with the plain task, as bytes, so
# that the round's context covers all that the server hands to the script.
CHALLENGE, REQUEST, PLAIN_TASK = "challenge", "request", "plain_task"
# A result holds one of these.
REPLY, REFUSAL = "reply", "refusal"


class Terms(msgspec.Struct, frozen=True):
    """A site's public settings. The server adopts them, and can never set them."""

    threat: Threat
    min_contributors: Count
    roster_keys: tuple[Bytes32, ...]
    limit: NormLimit | None


class Introduction(msgspec.Struct):
    terms: Terms
    identity: Bytes32
    signature: bytes


def arrays_of(model: FLModel) -> Arrays:
    return {name: np.asarray(values) for name, values in model.params.items()}

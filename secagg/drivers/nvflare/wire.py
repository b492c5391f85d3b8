"""What travels in NVFlare's tasks and results."""

import msgspec
import numpy as np
from nvflare.app_common.abstract.fl_model import FLModel

from secagg.parties.fedavg.clipping import NormLimit
from secagg.parties.fedavg.update import Arrays

TASK = "secagg-2"
DRIVER = "nvflare"
# A task holds a request. One for an input comes with the plain task, as bytes, so that the round's
# context covers all that the server hands to the script.
REQUEST, PLAIN_TASK = "request", "plain_task"
# A result holds one of these.
REPLY, REFUSAL = "reply", "refusal"
# A job has no counterpart of Flower's run config, and the sites' settings are their norm limit.
NO_RUN_CONFIG = bytes(32)
LIMIT = msgspec.msgpack.Decoder[NormLimit | None](NormLimit | None)


def arrays_of(model: FLModel) -> Arrays:
    return {name: np.asarray(values) for name, values in model.params.items()}

"""What travels in NVFlare's tasks and results."""

import msgspec
import numpy as np
from nvflare.app_common.abstract.fl_model import FLModel

from secagg.errors import BadMessage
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
# The size of NVFlare's own chunks.
PIECE_BYTES = 2**21


def split(data: bytes) -> bytes | list[np.ndarray]:
    """Cut large data into arrays, which NVFlare fetches singly, outside its limit of 4 GiB."""
    if len(data) <= PIECE_BYTES:  # small data needs no further requests
        return data
    whole = np.frombuffer(data, np.uint8)
    return [whole[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES)]


def joined(sent: object) -> bytes:
    if isinstance(sent, bytes | bytearray | memoryview):
        return bytes(sent)
    # A short message could name one fetched array a million times.
    if isinstance(sent, list) and len({id(p) for p in sent if _is_piece(p)}) == len(sent):
        return b"".join(sent)
    raise BadMessage("the secagg record is malformed")


def _is_piece(piece: object) -> bool:
    return isinstance(piece, np.ndarray) and piece.dtype == np.uint8 and piece.ndim == 1


def arrays_of(model: FLModel) -> Arrays:
    return {name: np.asarray(values) for name, values in model.params.items()}

"""How a few rounds under noise train a scorer's head and the layers beneath it.

The head's features are nearly collinear, so plain steps would need hundreds of rounds. Each reader
therefore adds the outer product of its head's gradient to the same noised sum, and the server
takes a Newton step with that as the curvature (Berndt, Hall, Hall and Hausman 1974).
"""

import numpy as np

from fedrec.data.dataset import Floats, Indices
from fedrec.federation.pairs import denoised, packed, unpacked

HEAD = "scorer.head"
# Of the clip, the most that the head's gradient may take, and its curvature too.
_HEAD_SHARE = 0.25
_CURVATURE_CLIP = 2.0
_RIDGE = 3.0  # deviations of the noise
# Directions that the noise hides still hold some signal, so this much of them is kept.
_HIDDEN_SHARE = 0.25
# A sum counts as this many more readers for each clip of noise, which shortens a small one's step.
_READERS_PER_NOISE = 500
LAYER_PACE = 80  # the step of the layers beneath the head, at a learning rate of 1


def share_clip(update: dict[str, Floats], head: Indices, clip: float) -> None:
    """Fills in the curvature, and clips the head and the rest apart, so that neither drowns."""
    dense = update["dense"]
    own, dense[head] = dense[head], 0
    rest = sum(float(np.vdot(part, part)) for part in update.values()) ** 0.5
    for part in update.values():
        part *= (1 - 2 * _HEAD_SHARE**2) ** 0.5 * clip / max(rest, clip)
    clipped = own / max(length := float(np.linalg.norm(own)), 1)
    dense[head] = _HEAD_SHARE * clip * clipped
    weight = _HEAD_SHARE * clip * min(max(length, 1) / _CURVATURE_CLIP, 1)
    update["curvature"][:] = weight * packed(np.outer(clipped, clipped))


def head_step(gradient: Floats, curvature: Floats, noise: float) -> Floats:
    """Returns what to subtract from the head. Both are sums, so it needs no count of readers."""
    values, axes = np.linalg.eigh(unpacked(curvature))
    damped = _CURVATURE_CLIP * (values.clip(0) + _RIDGE * noise)
    return np.asarray(axes @ (denoised(gradient[None], noise)[0] @ axes / damped), np.float32)


def mean_gradient(total: Floats, readers: int, noise: float, clip: float) -> Floats:
    """Estimates the readers' mean gradient of one parameter from its noised sum."""
    clear = denoised(total.reshape(len(np.atleast_2d(total)), -1), noise).reshape(total.shape)
    kept = clear + _HIDDEN_SHARE * (total - clear)
    return np.asarray(kept / (readers + _READERS_PER_NOISE * noise / clip), np.float32)

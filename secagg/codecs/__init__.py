"""Codecs turn values into vectors that the protocol can add, and the sum into a result."""

from secagg.codecs.accounting import renyi_curve
from secagg.codecs.base import Codec, Encoded, Encoding, Segment, Setting
from secagg.codecs.bitmap import BitmapUnion
from secagg.codecs.clipped import ClippedMean, ClippedSum
from secagg.codecs.histogram import Histogram
from secagg.codecs.model_mean import ModelMean
from secagg.codecs.moments import Moments, PooledMoments
from secagg.codecs.noise import Gaussian, Noise, NoiseRun, Skellam
from secagg.codecs.noisy_union import NoisySet, NoisyUnion
from secagg.codecs.private_mean import Clipping, PrivateMean
from secagg.codecs.quantiles import Distribution, PooledQuantiles
from secagg.codecs.sketch import SketchUnion
from secagg.codecs.tensors import Mean, Sum, Weighted, WeightedMean

__all__ = [
    "BitmapUnion",
    "ClippedMean",
    "ClippedSum",
    "Clipping",
    "Codec",
    "Distribution",
    "Encoded",
    "Encoding",
    "Gaussian",
    "Histogram",
    "Mean",
    "ModelMean",
    "Moments",
    "Noise",
    "NoiseRun",
    "NoisySet",
    "NoisyUnion",
    "PooledMoments",
    "PooledQuantiles",
    "PrivateMean",
    "Segment",
    "Setting",
    "Skellam",
    "SketchUnion",
    "Sum",
    "Weighted",
    "WeightedMean",
    "renyi_curve",
]

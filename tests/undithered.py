"""Rounds without the dither, for tests that need exact lanes or show what it prevents."""

from unittest.mock import patch

from secagg.codecs.dither import Dither


def without_dither():
    """Make every normal 0, and draw nothing for them."""
    return patch.multiple(Dither, __init__=lambda self: None, add=lambda *_: None)

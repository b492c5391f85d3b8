"""The Flower driver. Its public names are in `secagg.flower`."""

from secagg.errors import MissingExtra

try:
    import flwr  # noqa: F401
except ImportError as error:
    raise MissingExtra("secagg.flower", "flower") from error

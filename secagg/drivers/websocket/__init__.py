"""Rounds over WebSocket connections. `secagg.net` has the public names."""

from importlib.util import find_spec

from secagg.errors import MissingExtra

if find_spec("websockets") is None:
    raise MissingExtra("the network driver", "net")

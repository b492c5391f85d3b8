"""Rounds over HTTP. `secagg.net` has the public names, and docs/http.md the interface."""

import logging
from importlib.util import find_spec

from secagg.errors import MissingExtra

_NEEDED = "httptools", "httpx", "prometheus_client", "socksio", "sqlalchemy", "starlette", "uvicorn"
if not all(map(find_spec, _NEEDED)):
    raise MissingExtra("the network driver", "net")

DEFAULT_PORT = 8765

log = logging.getLogger("secagg.net")
log.addHandler(logging.NullHandler())

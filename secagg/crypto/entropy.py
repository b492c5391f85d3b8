"""The one source of secrets.

No public call takes a seed or a generator. Test vectors are made by patching `random_bytes`, so
callers look it up on this module at each use.
"""

import os


def random_bytes(count: int) -> bytes:
    return os.urandom(count)

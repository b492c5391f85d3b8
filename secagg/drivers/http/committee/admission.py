"""The function by which a hub with no roster admits senders."""

import os
import pkgutil
import sys
from collections.abc import Awaitable, Callable, Mapping

from secagg.crypto.identity import PublicIdentity
from secagg.errors import UsageError

Admit = Callable[[PublicIdentity, Mapping[str, str]], str | Awaitable[str | None] | None]


def admission_hook(name: str) -> Admit:
    """Return the `admit` function of a `CommitteeHub` that `name` stands for, as `--admit` does.

    `name` is `MODULE:FUNCTION`, where the module is installed or in the working directory. The name
    `anyone` gives a function that admits every identity as an account of its own. It raises
    `UsageError` if there is no such function.

    >>> admission_hook("anyone")("an identity", {})
    'an identity'
    """
    if name == "anyone":
        return lambda who, _: str(who)
    sys.path.append(os.getcwd())  # last, so that it shadows no installed package
    try:
        hook: Admit = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"--admit must be 'anyone' or MODULE:FUNCTION: {error}") from None
    if not callable(hook):
        raise UsageError(f"--admit must name a function, and {name} is not one")
    return hook

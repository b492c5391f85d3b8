"""Errors that a user can act on. The command prints each as one line."""

import difflib
from collections.abc import Iterable


class FedRecError(Exception):
    """The root of every error that fedrec raises."""


class DataError(FedRecError):
    """A data set cannot be read or used."""


class RecipeError(FedRecError):
    """A recipe has a wrong key or value, or names an encoder that cannot be used."""


class RunError(FedRecError):
    """A run folder cannot be written or opened."""


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Returns the end of an error message, with the closest known name or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(wrong, names, n=1)
    return f"; did you mean {close[0]!r}?" if close else f"; choose from {', '.join(names)}"

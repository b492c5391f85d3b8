"""Turns what earlier releases stored into today's forms. It changes no file."""

import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrec.errors import RunError

RETIRED = "protected-0.1"  # the level of that name in release 0.1.0, which had no epsilon
RELEASED_LEDGER = "ledger.sqlite"  # of release 0.1.0

_DROPPED_KEYS = {"noise", "row_noise", "focus", "send_rows"}
_DROPPED_KEYS |= {"trend_noise", "trend_bound", "trend_threat"}
_ACCOUNT = re.compile(r"reader (.*)/period (\d+)", re.DOTALL)


def recipe_keys(keys: Mapping[str, Any], idle: Mapping[str, tuple[str, ...]]) -> dict[str, Any]:
    """`idle` lists the keys that have no effect at each level, which 0.1.0 stored all the same."""
    keys = dict(keys)
    if "row_noise" in keys:  # only 0.1.0 had it
        keys |= {"optimizer": "adam", "scorer": "none"}
        if keys.get("recentre") == "protected":
            keys["recentre"] = "never"
        if keys.get("privacy") == "protected":
            keys["privacy"] = RETIRED
        dropped = _DROPPED_KEYS.union(idle.get(str(keys.get("privacy")), ()))
        keys = {key: value for key, value in keys.items() if key not in dropped}
    if keys.get("privacy") == "protected":  # 0.2.0 had no statistic of pairs
        keys.setdefault("pairs_share", 0)
    return keys


def trend_arrays(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Release 0.1.0 had no faded counts, and counted no pairs."""
    if not arrays.keys().isdisjoint(["recent", "lasting", "lifts"]):
        return arrays
    zeros, lifts = np.zeros_like(arrays["clicks"]), np.zeros((arrays["starts"].size, 0, 0), "f4")
    return arrays | {"recent": zeros, "lasting": zeros, "lifts": lifts}


def ledger_spending(folder: Path) -> list[tuple[int, float]]:
    """Each reader's number and rho in a ledger of 0.1.0. Rho is infinite after an exact sum."""
    try:
        with closing(sqlite3.connect(path := folder / RELEASED_LEDGER)) as ledger:
            return ledger.execute("SELECT reader, rho FROM spending").fetchall()
    except sqlite3.Error as error:
        raise RunError(f"cannot use the devices' ledger {path}: {error}") from None


def budget_spending(path: Path) -> list[tuple[str, int, float]]:
    """Each reader, period and rho in the budgets of 0.2.0, which had no calendar."""
    # A budget does not list its accounts, and its readers may have left the data long ago.
    with closing(sqlite3.connect(path)) as ledger:
        rows = ledger.execute("SELECT name, spent FROM accounts WHERE spent > 0").fetchall()
    named = ((_ACCOUNT.fullmatch(name.decode(errors="surrogatepass")), rho) for name, rho in rows)
    return [(name[1], int(name[2]), rho) for name, rho in named if name]

"""Turns what earlier releases stored into today's forms. No other module knows of releases.

It rewrites none of their files. A field that `run.json` lacked takes its default in `Manifest`,
so those defaults say how earlier runs behaved.
"""

import re
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import secagg
from fedrec.errors import RunError

RETIRED = "protected-0.1"  # the level of that name in release 0.1.0, which had no epsilon

_LEDGER = "ledger.sqlite"  # release 0.1.0 kept the devices' spending in it
_DAY = 86_400
_TEXTS = "titles", "categories", "subcategories", "abstracts"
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


def check_trainable(level: str) -> None:
    """Raises `RunError` for a level whose runs only open."""
    if level == RETIRED:
        raise RunError(
            "this is the `protected` of release 0.1.0, which had no epsilon and cannot be trained "
            "any more; start a new run"
        )


def continued_keys(sealed: bool, budget_period: int) -> dict[str, Any]:
    """What changes in a run that starts from this one. The daily budgets of 0.2.0 do not go on."""
    return {"budget_period": 30 * _DAY} if budget_period == _DAY and not sealed else {}


def resumed_calendar(budget_period: int, last_time: int) -> tuple[int, int, bool]:
    """The `Calendar` under which a run that is not sealed ends, which is the one it began under.

    Releases 0.1.0 and 0.2.0 spent the budget of the data's last period on all earlier reading.
    """
    length = budget_period or 1
    return budget_period, (last_time // length + 1) * length, True


def totals_folder(run: Path, today: Path) -> Path:
    """Release 0.2.0 kept the totals of unfinished trends with the server's files at every level."""
    return earlier if (earlier := run / "server/totals").exists() else today


def optimizer_order(names: Iterable[str]) -> list[str]:
    """A stored optimizer's state goes by place, and the releases put these weights last."""
    return sorted(names, key=lambda name: name.endswith(("output.bias", ".gain")))


def article_columns(
    read: Mapping[str, Any], stored: Mapping[str, Any], cleaned: Callable[[str], str], no_time: int
) -> dict[str, Any]:
    """The columns of `Articles` as a run with the `stored` catalogue read them, to score alike.

    Earlier releases left markup in texts, which is now `cleaned` out, and passed over some dates.
    """
    columns = dict(read)
    for name in _TEXTS:
        by_id = dict(zip(stored["ids"], stored[name], strict=True))
        pairs = zip(read[name], (by_id.get(article, "") for article in read["ids"]), strict=True)
        columns[name] = [old if old != new and cleaned(old) == new else new for new, old in pairs]
    if read["ids"] == stored["ids"] and set(stored["published"]) == {no_time}:
        columns["published"] = stored["published"]
    return columns


def trend_arrays(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Release 0.1.0 had no faded counts, and counted no pairs."""
    if not arrays.keys().isdisjoint(["recent", "lasting", "lifts"]):
        return arrays
    zeros, lifts = np.zeros_like(arrays["clicks"]), np.zeros((arrays["starts"].size, 0, 0), "f4")
    return arrays | {"recent": zeros, "lasting": zeros, "lifts": lifts}


def has_earlier_ledger(folder: Path) -> bool:
    """Whether the folder holds spending of release 0.1.0, which `import_ledger` takes over."""
    return (folder / _LEDGER).exists()


def import_ledger(budgets: secagg.Budget, folder: Path, ids: Sequence[str]) -> None:
    """Enters a ledger of release 0.1.0 in each reader's first period.

    It knows readers by their place in `ids`, so only the first opening may read it with ids.
    """
    imported = budgets.account("imported")
    if not has_earlier_ledger(folder) or (ids and imported.spent):
        return
    try:
        with closing(sqlite3.connect(path := folder / _LEDGER)) as ledger:
            rows = ledger.execute("SELECT reader, rho FROM spending").fetchall()
    except sqlite3.Error as error:
        raise RunError(f"cannot use the devices' ledger {path}: {error}") from None
    with budgets.transaction():
        for reader, rho in rows:  # rho is infinite after an exact sum
            account = budgets.account(f"reader {ids[reader] if ids else reader}/period 0")
            account.record(b"release 0.1.0", rho)
        imported.record(b"release 0.1.0", 1)


def budget_spending(path: Path) -> list[tuple[str, int, float]]:
    """Each reader, period and rho in budgets that have no calendar, as those of 0.2.0 had none."""
    # A budget does not list its accounts, and its readers may have left the data long ago.
    with closing(sqlite3.connect(path)) as ledger:
        rows = ledger.execute("SELECT name, spent FROM accounts WHERE spent > 0").fetchall()
    named = ((_ACCOUNT.fullmatch(name.decode(errors="surrogatepass")), rho) for name, rho in rows)
    return [(name[1], int(name[2]), rho) for name, rho in named if name]

"""Whether trends say anything about the rows that use them. A run without them would look sound."""

import numpy as np

from fedrec.data.dataset import PADDING, Impressions
from fedrec.errors import DataError
from fedrec.recipes import Recipe
from fedrec.trends.table import Trends, keys_of

# The first rows of every log have no trends yet, so this share of them is not worth a note.
_USUAL_SHARE = 0.1


def require_trends(trends: Trends, rows: Impressions, recipe: Recipe) -> None:
    if len(rows) and not trends.counted(rows.time).any():
        raise DataError(f"none of the {_named(rows)} has any trends. {_cause(recipe)}")


def missing_trends(trends: Trends | None, rows: Impressions, recipe: Recipe) -> str | None:
    """Return a note for the user if many of the rows have no trends."""
    missing = 0 if trends is None else int((~trends.counted(rows.time)).sum())
    if missing <= _USUAL_SHARE * len(rows):
        return None
    return f"Note: {missing:,} of the {_named(rows)} have no trends. {_cause(recipe)}"


def share_in_pool(trends: Trends, rows: Impressions) -> float:
    """The share of next clicks that lie in the pool, which bounds every model's hit rate."""
    boards = np.arange(len(trends.starts))[:, None]
    listed = keys_of(boards, trends.pool)[trends.pool != PADDING]
    return float(np.isin(keys_of(trends.board(rows.time), rows.targets), listed).mean())


def _named(rows: Impressions) -> str:
    return f"{len(rows):,} {'clicks' if rows.next_click else 'impressions'}"


def _cause(recipe: Recipe) -> str:
    key = "report_period" if recipe.training.method == "federated" else "trend_period"
    return (
        f"Trends need counted clicks from a period that has ended ({key}={recipe.flat()[key]}) "
        f"and lies in the window before (trend_window={recipe.trends.trend_window})."
    )

"""Keeps trends from drawn sums through any stop, since readers pay for each period only once.

The trends wait among the devices' files while the ledger is charged. A resumed run takes them if
the ledger holds their receipt. Otherwise nothing has used them, so it deletes them and draws anew.
"""

import shutil

from fedrec.data.dataset import Dataset
from fedrec.federation.spending import open_budgets
from fedrec.federation.totals import Reports
from fedrec.runs.folder import RunFolder
from fedrec.runs.manifest import Manifest, TrendSource
from fedrec.runs.storage import Versioned, read_json, write_json
from fedrec.trends.carrying import Carry
from fedrec.trends.table import Trends


class _Staged(Versioned):
    source: TrendSource
    receipt: str  # an account of the ledger, which has spent something once the sums are paid for


class StagedTrends:
    """The trends that wait in a run's folder. `data` is a fingerprint of what they count."""

    def __init__(self, run: RunFolder, data: str) -> None:
        self._run, self._data = run, data
        self._folder = RunFolder(run.devices / "staged")
        self._note = self._folder.path / "staged.json"

    def save(self, carry: Carry, trends: Trends, reports: Reports, end: int, receipt: str) -> None:
        self._folder.save_trends(trends, carry)
        staged = _Staged(TrendSource(self._data, end, reports), receipt)
        write_json(self._note, staged, private=True)

    def paid_for(self, manifest: Manifest, data: Dataset) -> TrendSource | None:
        """Returns the source of the waiting trends, if the ledger holds their receipt."""
        if not self._note.exists():
            return None
        self._run.require_devices(manifest, with_ledger=True)  # or opening it would make a new one
        staged, settings = read_json(self._note, _Staged), manifest.recipe.privacy
        ledger = self._run.ledger(manifest)
        budgets = open_budgets(ledger, settings.epsilon, settings.delta, data.readers)
        return staged.source if budgets.account(staged.receipt).spent else None

    def recover(self, manifest: Manifest, data: Dataset) -> None:
        """Makes trends that were paid for the run's own, and deletes any others."""
        if manifest.trends is None and (source := self.paid_for(manifest, data)):
            manifest.trends = source
            carry = self._folder.load_carry(manifest, data.articles)
            assert carry.trends is not None
            self._run.save_trends(carry.trends, carry)
            self._run.save_manifest(manifest)
        self.remove()

    def remove(self) -> None:
        self._note.unlink(missing_ok=True)
        shutil.rmtree(self._folder.path, ignore_errors=True)

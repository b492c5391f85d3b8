"""The limit on what a client gives away, over all its rounds."""

import copy
import logging
import math
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Self

from secagg._files import File, user_path
from secagg.errors import BudgetSpent, Refusal, UsageError
from secagg.privacy.accounts import Accounts
from secagg.privacy.renyi import allowance, checked_rho, epsilon_of

_LOG = logging.getLogger("secagg")


class Budget:
    """The limit of `epsilon` at `delta` on what one client gives away, and what it has spent.

    Epsilons do not add up simply, so the budget counts in rho, which does. `Privacy.rho` and a
    codec's `cost` say what a round costs. The spending is kept in the file at `path`, or in memory
    if `path` is None.

    Threads and processes may share the file. Nothing is ever refunded, and the file keeps what was
    spent when it is opened with another epsilon or delta. A file that is damaged or cannot be
    written raises `UsageError`.

    >>> from secagg import Privacy
    >>> budget, cost = Budget(None, epsilon=2, delta=1e-6), Privacy(2, 1e-6, rounds=2).rho
    >>> budget.charge(b"first", cost), budget.charge(b"first", cost)
    (True, False)
    >>> round(budget.epsilon_spent, 2), budget.fits(cost), budget.fits(2 * cost)
    (1.37, True, False)
    """

    def __init__(self, path: File | None, epsilon: float, delta: float) -> None:
        self._allowance = allowance(epsilon, delta)
        self.epsilon, self.delta = float(epsilon), float(delta)
        if not (path is None or isinstance(path, str | os.PathLike)):
            raise UsageError(f"a budget needs a path, or None to stay in memory, not {path!r:.60}")
        self._accounts = Accounts(None if path is None else _place(path).absolute())
        self._name = b""

    @property
    def path(self) -> Path | None:
        """The budget's file, or None if the budget is in memory."""
        return self._accounts.path

    @property
    def spent(self) -> float:
        """The rho of all rounds so far."""
        return self._accounts.spent(self._name)

    @property
    def remaining(self) -> float:
        """The rho that is left."""
        return max(0.0, self._allowance - self.spent)

    @property
    def epsilon_spent(self) -> float:
        """The epsilon of all rounds so far, at this budget's delta."""
        return epsilon_of(self.spent, self.delta)

    def fits(self, rho: float) -> bool:
        """Say whether a new round that costs `rho` could be paid for now."""
        return _sum_upwards(self.spent, checked_rho(rho)) <= self._allowance

    def charge(self, round_id: bytes, rho: float) -> bool:
        """Pay `rho` for a round, durably, or raise `BudgetSpent` and change nothing.

        Return False if this `round_id` was paid for before, or raise `Refusal` if less was paid
        then. A payment covers one noised answer, so after False, send nothing that could reveal a
        second one.
        """
        return self._pay(round_id, rho, self._allowance)

    def record(self, round_id: bytes, rho: float) -> bool:
        """Like `charge`, but for what has been given away already, so the cost need not fit.

        A `rho` of infinity stands for an exact sum, after which no round fits.
        """
        return self._pay(round_id, rho, math.inf)

    def account(self, name: str) -> Self:
        """Return a separate budget of the same size, which is kept under `name` in the same file.

        The budget that the constructor returns is the account named "".

        >>> readers = Budget(None, 2, 1e-6)
        >>> with readers.transaction():
        ...     paid = [readers.account(f"{n}/week 1").charge(b"r", 0.05) for n in range(100)]
        >>> readers.account("7/week 1").spent, readers.account("7/week 2").spent
        (0.05, 0.0)
        """
        if not isinstance(name, str):
            raise UsageError(f"an account's name must be a string, not {type(name).__name__}")
        other = copy.copy(self)
        other._name = name.encode(errors="surrogatepass")
        return other

    def transaction(self) -> AbstractContextManager[None]:
        """Return a `with` block whose charges are written together, when the block ends.

        Send nothing that they pay for before then. The charges are kept even if the block raises.
        Other threads and processes wait until it ends.
        """
        return self._accounts.transaction()

    def __repr__(self) -> str:
        return f"<Budget of epsilon {self.epsilon:g} at delta {self.delta:g}>"

    def _pay(self, round_id: bytes, rho: float, limit: float) -> bool:
        rho = checked_rho(rho)
        if not isinstance(round_id, bytes):
            raise UsageError(f"a round's id must be bytes, not {type(round_id).__name__}")
        with self._accounts.transaction():
            if (paid := self._accounts.paid(self._name, round_id)) is not None:
                if rho > paid:
                    raise Refusal("a round of this id was paid for already, at a lower cost")
                return False
            total = _sum_upwards(self.spent, rho)
            if total > limit:
                raise BudgetSpent(
                    f"the round does not fit the budget of epsilon {self.epsilon:g} at delta "
                    f"{self.delta:g}" + (": its codec has no epsilon" if rho == math.inf else "")
                )
            self._accounts.enter(self._name, round_id, rho, total)
        return True


def resized(budget: Budget, epsilon: float, delta: float) -> Budget:
    """Return the same account under another limit, as opening its file again would."""
    other = copy.copy(budget)
    other._allowance, other.epsilon, other.delta = allowance(epsilon, delta), epsilon, delta
    return other


def _place(path: File) -> Path:
    """Return where the budget at `path` is, even if version 0.2.0 made it in a folder named `~`.

    To overlook that file would refund all that was spent.
    """
    literal, meant = Path(path), Path(os.path.expanduser(path))
    if not literal.is_file():
        return user_path(path)
    if literal.resolve() == meant.resolve():
        return literal
    if meant.exists():
        raise UsageError(
            f"there are two budgets, {literal.absolute()} and {meant}; give the first one's "
            "`spent` to `record` of the second, by their full paths, and then remove the first"
        )
    _LOG.warning(
        "secagg: move the budget %s to %s, where every working directory finds it",
        literal.absolute(),
        meant,
    )
    return literal


def _sum_upwards(spent: float, rho: float) -> float:
    """Rounding must not make a small charge free."""
    total = spent + rho
    return math.nextafter(total, math.inf) if total - spent < rho else total

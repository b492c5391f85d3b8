"""A device's reply to a call. Neither its size nor the time at which it is ready shows a click.

A device may be killed at any step. It names each attempt on disk before it pays, and enters that
name in its budget together with the payment. An upload leaves only once it is stored, so an attempt
that was paid for and has no stored upload has given nothing away, and may be finished for free.
"""

import hashlib
import logging
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import secagg
from fedrec.deployment.clock import Clock
from fedrec.deployment.feed import Message, decode, encode
from fedrec.deployment.promise import Promise
from fedrec.deployment.reading import Reading
from fedrec.federation.device import admitting, inputs
from fedrec.federation.holdings import Device
from fedrec.federation.spending import OWN, Account, open_budgets
from fedrec.federation.tasks import ReportTask, Task
from fedrec.federation.terms import FederationTerms
from secagg.net import Call

PACE = 5.0  # seconds from the start of the work on a reader's clicks to the upload

_LOG = logging.getLogger(__name__)
_PAID, _COUNTED = 1, 2  # steps of an attempt, each of which adds 1 to an account of its own


class _Attempt(Message):
    call: bytes  # a digest
    name: str
    upload: bytes = b""


class _Report(Message):
    attempt: str
    counts: dict[int, int]


@dataclass(frozen=True, repr=False)
class Replies:
    folder: Path
    identity: secagg.Identity
    promise: Promise
    clock: Clock

    def to(self, call: Call, name: str, terms: FederationTerms, task: Task) -> bytes:
        """Raises `Refusal` before any click is read, or pays and returns the upload."""
        path, digest = self.folder / f"{name}.reply", hashlib.sha256(call.message).digest()
        attempt = decode(path.read_bytes(), _Attempt, path) if path.exists() else None
        if not attempt or attempt.call != digest:
            attempt = _Attempt(digest, secrets.token_hex(8))
        if not attempt.upload:
            blank = self._masked(call, terms, task, task.blank(terms))  # which checks the call too
            secagg.replace_file(path, encode(attempt), private=True)
            work = self._paid_work(terms, task, attempt.name)
            ready = on_time(lambda: self._masked(call, terms, task, work()), self.clock)
            attempt.upload = ready or blank
            secagg.replace_file(path, encode(attempt), private=True)
        return attempt.upload

    def _paid_work(self, terms: FederationTerms, task: Task, attempt: str) -> Callable[[], Any]:
        """The budget and its period follow this device's promise and clock, and no message."""
        promise, reading = self.promise, Reading(self.folder)
        period = promise.calendar.at(self.clock.now())
        budgets = promise.budgets(self.folder)
        device = Device(OWN, None, Account(budgets, OWN, period.number))  # type: ignore[arg-type]
        steps = budgets.account(f"attempt {attempt} in period {period.number}")
        with budgets.transaction():
            if steps.spent < _PAID:
                admitting(terms, task, [device])
                steps.record(b"paid", 1)
            used_by_reports = device.account.used_by_reports.spent

        def work() -> Any:
            holdings = reading.holdings(period, terms, self.identity.export().encode())
            # Late work must hold no lock on the budget, for which the next reply would wait.
            unstored = Account(open_budgets(None, promise.epsilon, promise.delta), OWN)
            unstored.used_by_reports.record(b"so far", used_by_reports)
            [value] = inputs(terms, task, [Device(OWN, holdings, unstored)])
            if isinstance(task, ReportTask):
                return self._report(terms, task, value, device.account, attempt, steps)
            if len(holdings.state.personal):
                reading.keep(holdings.state, period)
            return value

        return work

    def _report(
        self,
        terms: FederationTerms,
        task: Task,
        counts: dict[int, int],
        account: Account,
        attempt: str,
        steps: secagg.Budget,
    ) -> Any:
        """Enters the counts in the budget, which takes them once, and keeps them for a retry."""
        path, reports = self.folder / "counts.report", terms.reports
        squares = sum(amount**2 for amount in counts.values())
        with steps.transaction():
            if steps.spent < _COUNTED:
                fits = squares <= reports.squares_left(account)
                if not (fits and reports.use(account, task.round, squares)):
                    return task.blank(terms)
                secagg.replace_file(path, encode(_Report(attempt, counts)), private=True)
                steps.record(b"counted", 1)
            kept = decode(path.read_bytes(), _Report, path)
        return kept.counts if kept.attempt == attempt else task.blank(terms)

    def _masked(self, call: Call, terms: FederationTerms, task: Task, value: object) -> bytes:
        # The device's account enforces the limit. A `Sender` would charge each report as the worst
        # possible one, so it gets a larger budget in memory. It asks for no other senders, since
        # the committee's noise protects a reader in a sum of any size.
        stated = terms.recipe.privacy
        roomy = secagg.Budget(None, 4 * stated.epsilon, stated.delta)
        sender = secagg.Sender(self.identity, self.promise.members, min_senders=1, budget=roomy)
        return sender.respond(call.message, task.codec(terms), lambda: value, context=call.context)


def on_time(work: Callable[[], bytes], clock: Clock) -> bytes | None:
    """Takes `PACE` seconds. Returns None if `work` has failed by then, or is still running."""
    done: list[bytes] = []

    def run() -> None:
        try:
            done.append(work())
        except Exception as error:  # whose text could quote a click
            _LOG.warning("this device sends a blank after a %s", type(error).__name__)

    # A daemon, so that late work cannot keep a command from ending.
    thread = threading.Thread(target=run, daemon=True)
    clock.pass_time(PACE, thread)
    if thread.is_alive() and not done:
        _LOG.warning("this device sends a blank, since its work took over %g seconds", PACE)
    return done[0] if done else None

"""A device's reply to a call. Neither its size nor the time at which it is ready shows a click."""

import hashlib
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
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
from fedrec.federation.tasks import Task
from fedrec.federation.terms import FederationTerms
from secagg.net import Call

PACE = 5.0  # seconds from the start of the work on a reader's clicks to the upload

_LOG = logging.getLogger(__name__)


class _Stored(Message):
    call: bytes  # a digest
    upload: bytes


@dataclass(frozen=True, repr=False)
class Replies:
    folder: Path
    identity: secagg.Identity
    promise: Promise
    clock: Clock

    def to(self, call: Call, name: str, terms: FederationTerms, task: Task) -> bytes:
        """Raises `Refusal` before any click is read, or pays and returns the upload."""
        path, digest = self.folder / f"{name}.reply", hashlib.sha256(call.message).digest()
        if path.exists() and (last := decode(path.read_bytes(), _Stored, path)).call == digest:
            return last.upload

        def stored(upload: bytes) -> bytes:
            secagg.replace_file(path, encode(_Stored(digest, upload)), private=True)
            return upload

        blank = self._masked(call, terms, task, task.blank(terms))  # which checks the call too
        work = self._paid_work(terms, task)
        stored(blank)  # for a device that is killed during the work
        ready = on_time(lambda: self._masked(call, terms, task, work()), self.clock)
        return stored(ready or blank)

    def _paid_work(self, terms: FederationTerms, task: Task) -> Callable[[], Any]:
        """The budget and its period follow this device's promise and clock, and no message."""
        promise, reading = self.promise, Reading(self.folder)
        period = promise.calendar.at(self.clock.now())
        budgets = open_budgets(self.folder, promise.epsilon, promise.delta)
        device = Device(OWN, None, Account(budgets, OWN, period.number))  # type: ignore[arg-type]
        admitting(terms, task, [device])
        if user := terms.user:
            # Late training must hold no lock on the budget, for which the next reply would wait.
            unstored = open_budgets(None, promise.epsilon, promise.delta)
            device = replace(device, account=Account(unstored, OWN))

        def work() -> Any:
            secret, width = self.identity.export().encode(), user.personal_width if user else None
            holdings = reading.holdings(period, terms.reports.articles, secret, width)
            [value] = inputs(terms, task, [replace(device, holdings=holdings)])
            if width:
                reading.keep(holdings.state, period)
            return value

        return work

    def _masked(self, call: Call, terms: FederationTerms, task: Task, value: object) -> bytes:
        # The account has the limit. The sender would charge each report as the worst possible one,
        # so its own budget is a roomy one in memory. Noise protects a reader among any others.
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

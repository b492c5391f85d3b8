"""A reader's device. It decides from a task and its own spending, before it reads a click."""

import logging
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from fedrec.federation.holdings import Device
from fedrec.federation.tasks import Task
from fedrec.federation.terms import FederationTerms
from secagg import Refusal

_LOG = logging.getLogger(__name__)
_BATCH = 256


def admitting(terms: FederationTerms, task: Task, devices: Sequence[Device]) -> list[Device]:
    """Returns the devices that take the task and have paid for it on disk, never to be refunded.

    If none takes it, this raises the last one's `Refusal`. A deployment passes its one device, and
    a simulation all that got the task.
    """
    members, admitted, refusal = set(task.members), [], Refusal("the task reached no device")
    if devices:
        pay = task.payment(terms)
        with devices[0].account.budgets.transaction():
            for device in devices:
                try:
                    if device.reader not in members:
                        raise Refusal("this device is not in the group")
                    if task.cohort(terms, device.reader) not in (None, task.members):
                        raise Refusal("the group is not this device's cohort")
                    pay(device.account)
                    admitted.append(device)
                except Refusal as error:
                    refusal = error
    if not admitted:
        raise refusal
    return admitted


def inputs(terms: FederationTerms, task: Task, admitted: Sequence[Device]) -> Iterator[Any]:
    """Each device's input, or a blank if it fails: silence would show what the clicks had done."""
    logged: set[str] = set()

    def computed(batch: Sequence[Device]) -> list[Any]:
        try:
            with batch[0].account.budgets.transaction():
                return task.compute(terms, batch)
        except Exception as error:
            if len(batch) > 1:
                return [value for device in batch for value in computed([device])]
            # The error's text is left out, since it could quote a click.
            cause = "".join([*traceback.format_tb(error.__traceback__), type(error).__name__])
            if cause not in logged:
                logged.add(cause)
                _LOG.warning("%s: a device failed, and sends a blank\n%s", task, cause)
            return [task.blank(terms)]

    for start in range(0, len(admitted), _BATCH):
        yield from computed(admitted[start : start + _BATCH])

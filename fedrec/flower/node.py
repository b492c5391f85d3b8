"""A reader's device, or a committee member, as a `ClientApp`. It reads its own folder and the
public one, and no other.

Flower starts a process for each message, so torch is imported only in the phase that needs it.
"""

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

import secagg
from fedrec.data.dataset import Events, Impressions
from fedrec.data.node_clicks import Clicks
from fedrec.errors import FedRecError
from fedrec.federation.device import Device, admitting, inputs
from fedrec.federation.holdings import DeviceState
from fedrec.federation.levels import level_of
from fedrec.federation.periods import Period
from fedrec.federation.spending import OWN, Account, open_budgets, own_period
from fedrec.federation.tasks import Task, decode_task
from fedrec.federation.terms import Channel, FederationTerms
from fedrec.flower.folders import CLICKS, IDENTITY, Public
from fedrec.flower.pace import pace_of, paced
from fedrec.runs.storage import Versioned, read_json
from secagg import Refusal, UsageError
from secagg.flower import Trust, answer_round, private_errors

RECORD = "task"
_ANSWERED = "answered"
_PERSONAL = "personal.json"
_KEYS = ("fedrec-public", "fedrec-node")

app = ClientApp(mods=[private_errors])


class _Personal(Versioned):
    values: list[float]
    period: int = 0  # of the reading that it was learned from


@app.train(Channel.TRAINING.value)
def train(message: Message, context: Context) -> Message:
    return _reply(message, context, Channel.TRAINING, _training_terms)


@app.train(Channel.REPORTS.value)
def report(message: Message, context: Context) -> Message:
    return _reply(message, context, Channel.REPORTS, Public.terms)


def _reply(
    message: Message, context: Context, channel: Channel, terms: Callable[[Public], FederationTerms]
) -> Message:
    try:
        return _Node(message, context, channel, terms).reply()
    except FedRecError as error:  # so that the server hears that the node is set up wrongly
        raise UsageError(str(error)) from error


def _training_terms(public: Public) -> FederationTerms:
    from fedrec.model import build_user_encoder

    return public.terms_for(build_user_encoder(public.recipe).train())


class _Node:
    """Answers one message, and is its device's `Holdings`."""

    def __init__(
        self,
        message: Message,
        context: Context,
        channel: Channel,
        terms: Callable[[Public], FederationTerms],
    ) -> None:
        self._message, self._context, self._channel = message, context, channel
        self._terms_of, config = terms, context.node_config
        if any(key.lower().startswith("secagg") for key in config) or not all(
            map(config.get, _KEYS)
        ):
            raise FedRecError(f"the node config needs {' and '.join(_KEYS)}, and no secagg key")
        public, self._home = (Path(str(config[key])).expanduser() for key in _KEYS)
        self._public = Public.read(public)
        self._identity = secagg.read_identity(self._home / IDENTITY)
        if self._identity.public not in self._public.roster + self._public.committee:
            raise FedRecError("this node's identity is not on its own roster")
        self._pace = pace_of(config)

    def reply(self) -> Message:
        """All of a reply to a task is paced: encoding takes a time that depends on the input."""
        with paced(self._pace) if RECORD in self._message.content else nullcontext():
            return answer_round(
                self._message,
                self._context,
                self._codec,
                self._value,
                trust=self._trust(),
                settings=self._public.digest,
            )

    def _trust(self) -> Trust:
        public, terms = self._public, self._public.terms()
        own = Trust(self._identity, public.roster, ledger=self._home / _ANSWERED)
        if public.committee:
            # Every codec here is noised, which protects a sender among any others.
            own = replace(own, committee=public.committee, min_senders=1)
        else:
            cohort, threat, fewest = terms.peers(self._channel, self._reader)
            own = replace(own, threat=threat, min_contributors=fewest)
            if cohort:
                own = replace(own, roster=public.directory.roster(cohort), fixed_roster=True)
        if self._library_charges and RECORD in self._message.content and not own.serves:
            own = replace(own, budget=self._account(self._home).budget)
        return own

    @property
    def _library_charges(self) -> bool:
        """It charges a codec's cost before it asks for the input. Reports are paid for together."""
        return self._channel is Channel.TRAINING and level_of(self._public.recipe).has_epsilon

    def _account(self, folder: Path | None) -> Account:
        settings = self._public.recipe.privacy
        budgets = open_budgets(folder, settings.epsilon, settings.delta)
        return Account(budgets, OWN, self._period.number)

    @cached_property
    def _period(self) -> Period:
        """It follows this node's clock and terms. No message has a say."""
        settings = self._public.recipe.privacy
        budgets = open_budgets(self._home, settings.epsilon, settings.delta)
        return own_period(budgets, settings.budget_period, time.time())

    def _reading(self) -> Clicks:
        return Clicks.read(
            self._home / CLICKS, self._public.articles, bool(self._public.reporting)
        ).of_period(self._period.start, self._period.end)

    @cached_property
    def _reader(self) -> int:
        if self._identity.public not in self._public.roster:
            raise Refusal("this node is a committee member, and has no reader")
        return self._public.roster.index(self._identity.public)

    @cached_property
    def clicks(self) -> Impressions:
        stored = self._reading()
        secret = (self._home / IDENTITY).read_bytes()
        return stored.for_training(
            self._public.articles, self._reader, self._terms.next_click, secret
        )

    @property
    def events(self) -> Events:
        stored = self._reading()
        return stored.for_reports(self._public.articles, self._reader, self._terms.reports.views)

    @cached_property
    def state(self) -> DeviceState:
        assert self._terms.user is not None
        state = DeviceState(np.zeros(self._terms.user.personal_width, np.float32))
        if (self._home / _PERSONAL).exists():
            stored = read_json(self._home / _PERSONAL, _Personal)
            if stored.period == self._period.number:
                state.personal[:] = stored.values
        return state

    @cached_property
    def _terms(self) -> FederationTerms:
        return self._terms_of(self._public)

    @cached_property
    def _task(self) -> Task:
        record = self._message.content.config_records.get(RECORD)
        if not isinstance(payload := record and record.get(RECORD), bytes):
            raise Refusal("the task is malformed")
        task = decode_task(payload, self._terms)
        if task.channel is not self._channel:
            raise Refusal("the task came to the handler of another group")
        return task

    def _codec(self, spec: bytes) -> secagg.codecs.Codec[Any]:
        """From the task itself, so that its noise is the one that the task is charged for."""
        return self._task.codec(self._terms)

    def _value(self, message: Message) -> Any:
        """What it costs is on disk before a click is read."""
        account = self._account(None if self._library_charges else self._home)
        admitted = admitting(self._terms, self._task, [Device(self._reader, self, account)])
        [value] = inputs(self._terms, self._task, admitted)
        if "state" in vars(self):  # the task has read it, and may have changed it
            learned = msgspec.json.encode(
                _Personal(self.state.personal.tolist(), self._period.number)
            )
            secagg.replace_file(self._home / _PERSONAL, learned, private=True)
        return value

"""A reader's device: a folder, and the three things that an app does with it."""

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import secagg
from fedrec.deployment import ranking
from fedrec.deployment.clock import Clock
from fedrec.deployment.downloading import Downloader, own_library
from fedrec.deployment.feed import COUNTS, TRAINING, Question, decode
from fedrec.deployment.promise import Promise, pin
from fedrec.deployment.reading import Reading
from fedrec.deployment.replies import Replies
from fedrec.deployment.terms import report_terms, task_of, trains
from fedrec.errors import DataError, RunError
from fedrec.federation.spending import OWN, Account
from fedrec.runs.storage import locked
from secagg.net import Courier, Disconnected

_IDENTITY = "identity.key"
_PATIENCE, _LONGEST_SYNC = 5, 600  # seconds


class Device:
    """One reader's device. It keeps the reader's clicks in `folder`, and ranks articles itself.

    `Device.install` must have run on the folder, or this raises `RunError`. `headers` carry the
    token that the publisher's `admit` hook asks for. Only a simulation needs a `clock`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        headers: Mapping[str, str] | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.promise = Promise.read(self.folder)
        self.identity = secagg.read_identity(self.folder / _IDENTITY)
        self._headers, self._clock, self._reading = headers, clock or Clock(), Reading(self.folder)

    @classmethod
    def install(
        cls,
        folder: str | os.PathLike[str],
        url: str,
        committee: Iterable[secagg.PublicIdentity],
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        period_days: int | None = None,
        ca: str | os.PathLike[str] | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """Makes `folder` a device of the publisher at `url`, and returns that device.

        It pins the promise: the public keys of the committee members, and the `epsilon` and `delta`
        that each period of `period_days` may cost. No publisher can change these. `ca` names a
        private certificate to trust. A key, clicks and spending in the folder are kept.

        A limit that you leave out stays as it was pinned. On a new device it is the default
        recipe's: epsilon 2 and delta 1e-6 for 30 days.

        It raises `RunError` for fewer than two committee members, a change of the period's length
        or a device that has lost its budget file. It raises `RecipeError` for a budget that is not
        valid, and `secagg.UsageError` for a bad address.
        """
        home, members = Path(folder).expanduser(), list(committee)
        trusted = None if ca is None else str(Path(ca).expanduser().absolute())
        identity, now = secagg.Identity.generate(), int((clock or Clock()).now())
        Courier(url, identity, members, ca=trusted)  # refuses a bad address before it is pinned
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(home):
            key = f"{identity.export()}\n".encode()
            secagg.write_new(home / _IDENTITY, key, private=True, unless_there=True)
            pin(home, url, members, (epsilon, delta, period_days), trusted, now)
        return cls(home, clock=clock)

    @property
    def epsilon_spent(self) -> float:
        """The epsilon spent in the current period, whose first report pays for all its reports."""
        budgets = self.promise.budgets(self.folder)
        period = self.promise.calendar.at(self._clock.now())
        return Account(budgets, OWN, period.number).budget.epsilon_spent

    def record(
        self,
        clicked: Sequence[str | int] = (),
        shown: Sequence[str | int] = (),
        time: float | None = None,
    ) -> None:
        """Notes the ids of the articles that the reader opened and was shown.

        `time` is in seconds since 1970, and is the present by default. This uses no network. It
        raises `DataError` for anything but lists of ids and such a time.
        """
        self._reading.record(self._clock.now() if time is None else time, clicked, shown)

    def recommend(
        self, top: int = 10, pool: Sequence[str | int] | None = None
    ) -> list[ranking.Recommendation]:
        """Returns the `top` best unread articles, each with an `id`, a `title` and a `score`.

        It chooses among the ids in `pool`, or among all articles on offer, and uses no network. It
        raises `RunError` until the device has synced once.
        """
        if isinstance(pool, str):
            raise DataError("give a list of article ids, not one string")
        if (library := own_library(self.folder)) is None:
            raise RunError("this device has no articles yet; sync it once")
        among = None if pool is None else set(map(str, pool))
        return ranking.best(library, self._reading, int(self._clock.now()), top, among)

    def sync(self) -> dict[str, str]:
        """Downloads what is new, answers the open rounds, and says what became of each.

        Call it on a timer and never because of a click, since the server sees when it is called.
        The result maps `counts`, and `training` if the device trains, to a text such as `sent`.

        It raises `secagg.net.Disconnected` while the device is offline or if a committee member
        declines the round meanwhile, `secagg.net.NotAdmitted` if the publisher's hook refuses it,
        and `RunError` if another sync is running in the folder or the budget file is lost.
        """
        with locked(self.folder):
            try:
                return asyncio.run(asyncio.wait_for(self._sync(), _LONGEST_SYNC))
            except TimeoutError:
                raise Disconnected(f"the sync did not end in {_LONGEST_SYNC} seconds") from None

    async def _sync(self) -> dict[str, str]:
        async with self._courier(COUNTS, None) as anonymous:
            downloader = await Downloader.up_to_date(anonymous, self.folder)
            learns = trains(downloader.library.recipe) and ranking.has_torch()
            outcomes = {}
            for name in [COUNTS, TRAINING] if learns else [COUNTS]:
                try:
                    async with self._courier(name, self._headers) as courier:
                        outcomes[name] = await self._answer(courier, name, downloader)
                except secagg.Refusal as error:
                    outcomes[name] = f"refused: {error}"
        return outcomes

    async def _answer(self, courier: Courier, name: str, downloader: Downloader) -> str:
        if (call := await courier.open_call()) is None:
            return "no round is open"
        question, library = decode(call.payload, Question, "the task"), downloader.library
        if question.edition != downloader.edition or not question.entries:
            raise secagg.Refusal("the task is not about the articles that were published")
        if (question.kind == "report") != (name == COUNTS):
            raise secagg.Refusal("the task came in a round of another kind")
        await downloader.articles(question.entries)
        await downloader.file("weights", question.weights)
        catalogue = library.catalogue(question.entries)
        terms = report_terms(library.recipe, catalogue, question.readers)
        if name == TRAINING:
            from fedrec.deployment import trained  # brings torch

            terms = trained.training_terms(terms, catalogue)
        task = task_of(question, terms, catalogue, library)
        replies = Replies(self.folder, self.identity, self.promise, self._clock)
        receipt = await courier.deliver(call, partial(replies.to, call, name, terms, task))
        if courier.rejected:
            return f"rejected: {courier.rejected}"
        return "sent" if receipt.included else "too late"

    def _courier(self, name: str, headers: Mapping[str, str] | None) -> Courier:
        promise = self.promise
        return Courier(
            promise.url,
            self.identity,
            promise.members,
            name=name,
            headers=headers,
            ca=promise.ca,
            patience=_PATIENCE,
            max_payload=1024,
        )

"""A reader's device as a `ClientApp`. It reads its own folder and the public one, and no other.

Flower starts a process for each message, so torch is imported only in the phase that needs it.
"""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

import secagg
from fedrec.errors import FedRecError, Refusal
from fedrec.flower.folders import CLICKS, IDENTITY, ROSTER, Clicks, Public, impressions_of
from fedrec.flower.wire import HANDLER, RECORD, Shape
from fedrec.storage import Versioned, read_json, write_file
from secagg.flower import Trust, answer_round

_LEDGER = "ledger.sqlite"
_PERSONAL = "personal.json"
_KEYS = ("fedrec-public", "fedrec-node")

app = ClientApp()


class _Personal(Versioned):
    values: list[float]


@app.train(HANDLER)
def train(message: Message, context: Context) -> Message:
    node = _Node(context)
    return answer_round(
        message, context, node.codec, node.value, trust=node.trust, settings=node.public.digest
    )


class _Node:
    def __init__(self, context: Context) -> None:
        config = context.node_config
        if any(key.lower().startswith("secagg") for key in config) or not all(
            map(config.get, _KEYS)
        ):
            raise FedRecError(f"the node config needs {' and '.join(_KEYS)}, and no secagg key")
        public, self.home = (Path(str(config[key])).expanduser() for key in _KEYS)
        self.public = Public.read(public)
        files = {"secagg-identity": self.home / IDENTITY, "secagg-roster": public / ROSTER}
        identity = Trust().configured({key: str(path) for key, path in files.items()}).identity
        assert identity is not None
        self.reader = self.public.roster.index(identity.public)
        recipe, directory = self.public.recipe, self.public.directory
        threat = self.public.terms(0).threat
        if recipe.protected:
            cohort = directory.roster(directory.cohort_of(self.reader))
            self.trust = Trust(identity, cohort, threat, fixed_roster=True)
        else:
            fewest = secagg.plan(recipe.group_size, threat).threshold
            self.trust = Trust(identity, self.public.roster, threat, fewest)

    def codec(self, spec: bytes) -> Any:
        try:
            self.shape = msgspec.msgpack.decode(spec, type=Shape)
        except msgspec.DecodeError:
            raise secagg.Refusal("the task's shape is malformed") from None
        if (self.shape.union or 0) > len(self.public.articles):
            raise secagg.Refusal("the union is larger than the catalogue")
        return self.shape.codec(self.public.terms(self.shape.dense))

    def value(self, message: Message) -> Any:
        from fedrec.federation.device import Device, DeviceState, answer
        from fedrec.federation.ledger import Ledger
        from fedrec.federation.tasks import decode_task
        from fedrec.flower.link import shape_of
        from fedrec.gradients import flatten_weights
        from fedrec.model import build_user_encoder

        user = build_user_encoder(self.public.recipe).train()
        terms = self.public.terms(len(flatten_weights(user)))
        payload = message.content.config_records[RECORD][RECORD]
        # The codec holds the noise, so it must be the one that this task calls for.
        if (
            not isinstance(payload, bytes)
            or shape_of(decode_task(payload, terms), terms) != self.shape
        ):
            raise Refusal("the task does not have the shape that the round began with")

        state = DeviceState(np.zeros(user.personal_width, np.float32))
        if (self.home / _PERSONAL).exists():
            state.personal[:] = read_json(self.home / _PERSONAL, _Personal).values
        rows = read_json(self.home / CLICKS, Clicks).impressions
        clicks = impressions_of(rows, self.public.articles, self.reader)
        device = Device(self.reader, clicks, state, terms, Ledger(self.home / _LEDGER))
        [outcome] = answer([device], payload, user)
        if isinstance(outcome, Refusal):
            raise outcome
        learned = _Personal(state.personal.tolist())
        write_file(self.home / _PERSONAL, msgspec.json.encode(learned), 0o600)
        return outcome.value

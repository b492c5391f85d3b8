"""The real protocol over real bytes, with every party in this process. It protects no one."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from secagg._checks import whole_number
from secagg.codecs.base import Codec, Encoding, Lanes, blockwise
from secagg.codecs.labels import has_labels, is_pandas
from secagg.codecs.trees import MAX_DEPTH
from secagg.crypto import entropy
from secagg.crypto.identity import Identity
from secagg.drivers.committee_in_process import run_committee
from secagg.drivers.cost import Cost, PartyCost, carry
from secagg.errors import InputError, Refusal, UsageError
from secagg.privacy import Budget, MemoryLedger
from secagg.protocol.client import Client
from secagg.protocol.committee.member_work import member_noise
from secagg.protocol.committee.terms import MAX_MEMBERS, MIN_MEMBERS, encoding_for
from secagg.protocol.messages import EXCHANGES, Phase
from secagg.protocol.policy import Policy
from secagg.protocol.result import Result
from secagg.protocol.round import Round, checked_codec
from secagg.protocol.server import Server
from secagg.protocol.threat import MALICIOUS, MAX_CLIENTS, MIN_CONTRIBUTORS, Threat, plan

T = TypeVar("T")
Tap = Callable[[int, Phase, bytes], object]

_PHASES = list(EXCHANGES)
_END = object()


@dataclass(frozen=True)
class Simulation(Result[T], Generic[T]):
    """A `Result`, with two things that only a simulation can know: `cost` and `clipped`.

    >>> import secagg
    >>> done = secagg.secure_sum([1.0, 2.0, 99.0], bound=8, clip=True)
    >>> done.value, done.clipped, list(done.cost.server)
    (11.0, 1, ['keys', 'shares', 'input', 'confirm', 'unmask'])
    """

    cost: Cost = field(kw_only=True)
    """The bytes and CPU time of each party in each phase, as in `cost.server["unmask"].cpu`."""
    clipped: int = field(kw_only=True)
    """How many values the included clients clipped, in all."""


def simulate(
    codec: Codec[T],
    inputs: Iterable[object],
    *,
    threat: Threat = MALICIOUS,
    drop: Mapping[int, str] | None = None,
    clients: int | None = None,
    committee: int | None = None,
    threads: int | None = None,
    min_contributors: int = MIN_CONTRIBUTORS,
    identities: Sequence[Identity] | None = None,
    policies: Sequence[Policy] | None = None,
    context: bytes = b"",
    tap: Tap | None = None,
) -> Simulation[T]:
    """Run one round of any codec with every party in this process, and return its result.

    It runs the real protocol, but it protects no one, since this process sees every input.

    - `inputs` holds one value for each client. They are taken one at a time, so if you state the
      number of `clients`, a generator can supply more of them than memory holds.
    - `threat`, `min_contributors` and `context` are those of a `Round`.
    - `drop` maps a client's index to the phase from which it is silent, as in `{3: "input"}`.
    - `committee=m` runs a committee round with m members. The clients are then its senders, and
      those that `drop` names do not send.
    - `identities` and `policies` are the clients' own. By default the clients get new identities
      and accept the round. A client whose policy refuses the round drops out.
    - `threads` limits the threads that each party uses.
    - `tap` is called with the client's index, the phase and the bytes of each frame that a client
      sends to the server.

    It raises `InputError` if an input does not fit the codec, and `RoundAborted` if the round has
    no result, as when too many clients drop out.

    >>> import secagg
    >>> done = simulate(secagg.codecs.BitmapUnion(9), [{1}, {2}, {3}, {4}], drop={3: "input"})
    >>> done.value, done.included
    ({1, 2, 3}, [0, 1, 2])
    """
    values, count = counted(inputs, clients)
    malicious = committee is not None or plan(count, threat).malicious
    silent_from = _checked_drop({} if drop is None else drop, count)
    if identities is None and malicious:
        identities = [Identity.generate() for _ in range(count)]
    for name, given in {"identities": identities, "policies": policies}.items():
        if given is not None and len(given) != count:
            raise UsageError(f"there are {len(given)} {name} for {count} inputs")
    if committee is not None:
        if policies is not None or threat != MALICIOUS:
            raise UsageError("a committee round has no threat or policies to choose")
        result, cost, clipped = run_committee(
            codec,
            (pair for pair in _numbered(values, count) if pair[0] not in silent_from),
            identities or (),
            whole_number("committee", committee, MIN_MEMBERS, MAX_MEMBERS),
            min_senders=1 if codec.privacy else min_contributors,
            context=context,
            threads=threads,
            tap=tap,
        )
        return Simulation(**vars(result), cost=cost, clipped=clipped)
    roster = [identity.public for identity in identities or ()]
    terms: dict[str, Any] = {"threat": threat, "min_contributors": min_contributors}
    cost = Cost(PartyCost(), [PartyCost() for _ in range(count)])
    with cost.server[Phase.KEYS.value].timing():
        server = Server(Round(roster or count, codec, context=context, **terms), threads=threads)
    policies = policies or [Policy(roster, codec, **terms)] * count
    # One budget with an account each, since a database each would be slow for thousands.
    budgets = Budget(None, codec.privacy.epsilon, codec.privacy.delta) if codec.privacy else None
    parties = [
        Client(
            identities[i] if identities else None,
            policies[i],
            context=context,
            label="simulation",  # its ledger is thrown away, so the value need not be hashed
            ledger=MemoryLedger(),
            budget=budgets.account(str(i)) if budgets else None,
            threads=threads,
        )
        for i in range(count)
    ]

    while not server.done:
        phase = server.phase
        for index, *value in (
            _numbered(values, count) if phase is Phase.INPUT else zip(range(count))
        ):
            if server.awaits(index) and _PHASES.index(phase) < silent_from.get(index, len(_PHASES)):
                if value:
                    parties[index].provide_later(value.pop)  # which also frees it
                _exchange(server, index, parties[index], cost, tap and partial(tap, index, phase))
            del value
        with cost.server[phase.value].timing():
            server.advance()
    clipped = sum(parties[index].clipped for index in server.result.included)
    return Simulation(**vars(server.result), cost=cost, clipped=clipped)


def ideal_sum(round: Round[T], inputs: Iterable[object]) -> T:
    """Return what `round` would give for `inputs`, without running any cryptography.

    It encodes and adds the same integers as the protocol, with the same rounding and noise, and so
    suits tests and sweeps. It raises `InputError` if an input does not fit the codec.

    >>> import secagg
    >>> round = Round(3, secagg.codecs.BitmapUnion(9), threat=Threat.curious())
    >>> ideal_sum(round, [{1}, {2}, {2}])
    {1, 2}
    """
    if not isinstance(round, Round):
        raise UsageError(f"ideal_sum needs a Round, not {type(round).__name__}")
    encoding: Encoding[T] = round.terms.encoding
    return _added(encoding, inputs, round.plan.clients, 0)


def ideal_committee_sum(codec: Codec[T], inputs: Iterable[object], senders: int, members: int) -> T:
    """Like `ideal_sum`, for a committee round with up to `senders` senders.

    For a codec with an epsilon, it adds the noise of each of the committee's `members`.

    >>> import secagg
    >>> ideal_committee_sum(secagg.codecs.BitmapUnion(9), [{1}, {2}], senders=2, members=2)
    {1, 2}
    """
    senders = whole_number("senders", senders, 1, MAX_CLIENTS)
    members = whole_number("members", members, MIN_MEMBERS, MAX_MEMBERS)
    salt = entropy.random_bytes(16)
    encoding: Encoding[T] = encoding_for(checked_codec(codec), salt, members, senders)
    return _added(encoding, inputs, senders, members)


def _added(encoding: Encoding[T], inputs: Iterable[object], most: int, members: int) -> T:
    def add(pieces: Iterator[Lanes]) -> None:
        encoded = blockwise(pieces, encoding.segments)
        for segment, total, lanes in zip(encoding.segments, sums, encoded, strict=True):
            segment.add(total, lanes)

    sums = [segment.zeros() for segment in encoding.segments]
    contributors = 0
    for value in inputs:
        contributors += 1
        add(encoding.encode(value).pieces)
    for _ in range(members if encoding.noise else 0):
        add(member_noise(encoding.noise))
    whole_number("the number of inputs", contributors, 1, most)
    for total, segment in zip(sums, encoding.segments, strict=True):
        segment.reduce(total)
    result: T = encoding.decode(sums, contributors)
    return result


def counted(inputs: Iterable[object], clients: int | None) -> tuple[Iterator[Any], int]:
    is_table = has_labels(inputs) and not is_pandas(inputs, "Series")
    if not np.iterable(inputs) or isinstance(inputs, Mapping | str | bytes) or is_table:
        raise UsageError(f"expected a list with one input per client, not {type(inputs).__name__}")
    if clients is None:
        sized = inputs if isinstance(inputs, Sized) else list(map(_snapshot, inputs))
        return iter(sized), len(sized)
    return iter(inputs), whole_number("the number of clients", clients, 1, MAX_CLIENTS)


def _snapshot(value: Any, depth: int = 0) -> Any:
    """Copy what a generator yields, since it may yield one model again and again as it trains.

    `copy.deepcopy` refuses a tensor that is part of a graph.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return value.detach().clone()
    if is_pandas(value, "Series", "DataFrame"):
        return value.copy()
    if depth > MAX_DEPTH:
        return value
    if isinstance(value, dict):
        twin = copy.copy(value)
        for key, part in value.items():
            twin[key] = _snapshot(part, depth + 1)
        return twin
    if type(value) in (list, tuple) or hasattr(value, "_make"):
        return getattr(value, "_make", type(value))(_snapshot(part, depth + 1) for part in value)
    return value.copy() if isinstance(value, np.ndarray | set) else value


def _numbered(values: Iterator[object], count: int) -> Iterator[tuple[int, Any]]:
    """Number the inputs. `enumerate` would keep each one alive until the next has been made."""
    for index in range(count):
        yield index, _next_input(values, count)
    if next(values, _END) is not _END:
        raise UsageError(f"there are more inputs than the {count} clients stated")


def _next_input(values: Iterator[object], count: int) -> object:
    value = next(values, _END)
    if value is _END:
        raise UsageError(f"there are fewer inputs than the {count} clients stated")
    return value


def _checked_drop(drop: Mapping[int, str], count: int) -> dict[int, int]:
    if not isinstance(drop, Mapping):
        raise UsageError("drop maps a client's index to a phase, as in {3: 'input'}")
    for index, phase in drop.items():
        whole_number("a client in drop", index, 0, count - 1)
        if not isinstance(phase, str) or phase not in _PHASES:
            raise UsageError(f"{phase!r:.60} is not one of the phases: {', '.join(_PHASES)}")
    return {index: _PHASES.index(Phase(phase)) for index, phase in drop.items()}


def _exchange(
    server: Server[Any],
    index: int,
    client: Client,
    cost: Cost,
    tap: Callable[[bytes], object] | None,
) -> None:
    usage, own = cost.server[server.phase.value], cost.clients[index][server.phase.value]
    with usage.timing():
        request = server.request(index)
    try:
        carry(request, client.stream, partial(server.receive, index), usage, own, tap)
    except InputError as error:
        raise InputError(f"client {index}: {error}") from None
    except Refusal as error:
        # On a sparse graph a client whose neighbours have mostly dropped must stop too.
        server.drop(index, str(error))

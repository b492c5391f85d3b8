"""What a network can do to a message, as data and as a strategy."""

from collections.abc import Sequence
from dataclasses import dataclass

from hypothesis import strategies as st

from secagg import Plan, UsageError
from secagg.testing.scenario import PHASES, phases_of

HARMLESS = ("duplicate", "reorder", "resend", "restart")
"""The actions that must not cost any client its place."""
ACTIONS = (*HARMLESS, "drop", "delay", "corrupt", "replay", "misroute")
"""All that a `Fault` can do to a message or a client."""
LEGS = ("request", "reply")

DETAILS = st.integers(0, 2**16 - 1)


@dataclass(frozen=True)
class Fault:
    """One of `ACTIONS`, done to a client's request or reply in one phase.

    `detail` settles what is left open: which frame, which bit, how late, which old message.

    >>> Fault("corrupt", client=2, phase="input", leg="reply")
    Fault(action='corrupt', client=2, phase='input', leg='reply', detail=0)
    """

    action: str
    client: int
    phase: str
    leg: str = "reply"
    detail: int = 0

    def __post_init__(self) -> None:
        for given, known in ((self.action, ACTIONS), (self.phase, PHASES), (self.leg, LEGS)):
            if given not in known:
                raise UsageError(f"{given!r} is not one of: {', '.join(known)}")


def faults(
    plan: Plan, *, actions: Sequence[str] = ACTIONS, max_size: int = 6
) -> st.SearchStrategy[list[Fault]]:
    """Return a strategy for lists of up to `max_size` faults, for one round with this `plan`.

    >>> import hypothesis, secagg
    >>> drawn = hypothesis.find(faults(secagg.plan(4), actions=["drop"], max_size=1), bool)
    >>> [fault.action for fault in drawn]
    ['drop']
    """
    fault = st.builds(
        Fault,
        st.sampled_from(actions),
        st.integers(0, plan.clients - 1),
        st.sampled_from(phases_of(plan)),
        st.sampled_from(LEGS),
        DETAILS,
    )
    return st.lists(fault, max_size=max_size)


def damage(message: bytes, detail: int) -> bytes:
    """Flip one bit of a message or, for one `detail` in four, cut it short.

    >>> damage(b"abcd", 0), damage(b"abcd", 11)
    (b'`bcd', b'ab')
    """
    place, how = divmod(detail, 4)
    if how == 3 or not message:
        return message[: place % max(len(message), 1)]
    bit = (3 * place + how) % (8 * len(message))
    damaged = bytearray(message)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)

"""A Hypothesis state machine that lets the network do its worst, round after round."""

from collections.abc import Sequence
from typing import ClassVar

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from secagg import Client, Identity
from secagg.testing.mishaps import ACTIONS, DETAILS
from secagg.testing.network import Network, save_and_restore
from secagg.testing.scenario import Parties, Scenario
from secagg.testing.seats import Seat
from secagg.testing.strategies import scenarios
from secagg.testing.values import one_from

# A round has eight or ten steps, so it meets about four faults: some end it, and most do not.
_WAITS = st.sampled_from([0, 1, 2, 3, 4, 5])


class ProtocolMachine(RuleBasedStateMachine):
    """A Hypothesis state machine that plays rounds over a `Network`, and chooses the faults.

    It drops, delays, duplicates, reorders, corrupts, replays and misroutes messages, and restarts
    clients. Subclass it to narrow `scenarios` or `actions`, or to override `set_up` or `restart`.
    Assign its `TestCase` to a name in a test module, or run it:

    >>> from hypothesis import settings
    >>> from hypothesis.stateful import run_state_machine_as_test
    >>> class Unions(ProtocolMachine):
    ...     scenarios = scenarios(kinds=["bitmap union"], max_clients=4)
    >>> brief = settings(Unions.TestCase.settings, max_examples=3, stateful_step_count=5)
    >>> run_state_machine_as_test(Unions, settings=brief)
    """

    # Dropouts come from the faults, and three clients cannot spare one.
    scenarios: ClassVar[st.SearchStrategy[Scenario]] = scenarios(phases=(), min_clients=4)
    actions: ClassVar[Sequence[str]] = ACTIONS

    network: Network | None = None

    def set_up(self, scenario: Scenario, identities: Sequence[Identity]) -> Parties:
        """Return the parties of a new round, or of a series' first."""
        return scenario.parties(identities)

    def restart(self, parties: Parties, index: int) -> Client | Seat:
        """Return client `index` as it comes back from a crash."""
        return save_and_restore(parties, index)

    @initialize(scenario=st.runner().flatmap(lambda machine: machine.scenarios))
    def connect(self, scenario: Scenario) -> None:
        """Set up the network for a drawn scenario. Hypothesis calls this first."""
        self.network = Network(scenario, set_up=self.set_up, restart=self.restart)

    # One rule serves all actions, since Hypothesis switches rules off at random.
    @rule(
        wait=_WAITS,
        action=st.runner().flatmap(lambda machine: one_from(tuple(machine.actions))),
        client=st.runner().flatmap(lambda machine: one_from(machine._clients)),
        detail=DETAILS,
    )
    def disturb(self, wait: int, action: str, client: int, detail: int) -> None:
        """Play `wait` steps and then inject one fault. Hypothesis calls this again and again."""
        assert self.network is not None
        for _ in range(wait):
            self.network.step()
        self.network.inject(action, client, detail)

    def teardown(self) -> None:
        """Play the last round to its end, so that its outcome is judged too."""
        if self.network is not None and self.network.playing:
            self.network.play()

    @property
    def _clients(self) -> tuple[int, ...]:
        assert self.network is not None
        return tuple(range(self.network.scenario.clients))

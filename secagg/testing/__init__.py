"""Property-based tests for your own use of secure aggregation. Needs the `testing` extra.

`check_aggregator` and `check_transport` run generated rounds through your code, and shrink any
failure to a small one. The strategies and the oracle behind them also serve tests of your own.
`Network` and `ProtocolMachine` play the parties over a network that loses and garbles messages.
"""

from secagg.errors import MissingExtra

try:
    import hypothesis  # noqa: F401
except ImportError as error:
    raise MissingExtra("secagg.testing", "testing") from error

from secagg.testing.cheats import CHEATS, cheating_message
from secagg.testing.committee import CommitteeParties
from secagg.testing.conformance import check_aggregator, check_transport
from secagg.testing.machine import ProtocolMachine
from secagg.testing.mishaps import HARMLESS, Fault, damage, faults
from secagg.testing.network import Network
from secagg.testing.oracle import Nonconformance, expected, verify
from secagg.testing.scenario import Parties, Scenario
from secagg.testing.seats import Seat
from secagg.testing.strategies import dropouts, scenarios, threats_for
from secagg.testing.values import tensor_inputs

__all__ = [
    "CHEATS",
    "HARMLESS",
    "CommitteeParties",
    "Fault",
    "Network",
    "Nonconformance",
    "Parties",
    "ProtocolMachine",
    "Scenario",
    "Seat",
    "cheating_message",
    "check_aggregator",
    "check_transport",
    "damage",
    "dropouts",
    "expected",
    "faults",
    "scenarios",
    "tensor_inputs",
    "threats_for",
    "verify",
]

"""Secure aggregation for Flower's Message API. Needs the `flower` extra.

`SecureMod` on the `ClientApp` and `SecureGrid` around the server's grid make a FedAvg app secure.
Beneath them, `Coordinator` and `answer_round` run a round of any codec.
"""

from secagg.drivers.flower.coordinator import Coordinator
from secagg.drivers.flower.grid import SecureGrid
from secagg.drivers.flower.mod import SecureMod
from secagg.drivers.flower.node import answer_round, private_errors
from secagg.parties.trust import Trust

__all__ = ["Coordinator", "SecureGrid", "SecureMod", "Trust", "answer_round", "private_errors"]

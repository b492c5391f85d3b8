"""Differential privacy: a client's target, the budget that enforces it, and its ledger."""

from secagg.privacy.budget import Budget
from secagg.privacy.ledger import MemoryLedger
from secagg.privacy.renyi import allowance, epsilon_of
from secagg.privacy.target import Privacy

__all__ = ["Budget", "MemoryLedger", "Privacy", "allowance", "epsilon_of"]

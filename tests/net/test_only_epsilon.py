"""Senders over HTTP that state only an epsilon."""

import asyncio

import numpy as np
import pytest

import secagg
from secagg.codecs import PrivateMean
from tests.net.committee_kit import committee, courier, start


async def test_a_hub_adapts_the_norm_and_senders_pay_for_their_turns(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    codec, norms = PrivateMean(np.zeros(2), 1e4, 1e-6), []
    budgets = [secagg.Budget(None, 1e4, 1e-6) for _ in range(3)]
    async with committee() as hub:
        senders = [courier(hub, place, budget=own) for place, own in enumerate(budgets)]
        for _ in range(3):
            running = start(hub, codec.in_turns(3), wanted=3)
            await asyncio.gather(*(sender.send(codec, np.ones(2)) for sender in senders))
            norms.append((await running).value[1].max_norm)
    assert norms == pytest.approx([3e-4, 9e-4, 27e-4])
    assert [budget.epsilon_spent for budget in budgets] == pytest.approx([1e4] * 3)

"""A task is what the client's own code is given, whatever context the server puts around it."""

import hashlib

import numpy as np
import pytest

from secagg import Identity, Refusal
from secagg.parties.task_ledger import TaskLedger, array_digest
from secagg.privacy.ledger import Ledger
from tests.reference.primitives import H

ME = Identity.generate()


def answer(folder, task, context=b"", round_id=None, **label):
    """Each call is a restart of the same client."""
    ledger = TaskLedger(folder, ME, **label)
    ledger.task = lambda: task
    ledger.enter("codec", context, round_id, members_can_differ=True)


def test_a_task_is_answered_once_in_any_context_and_again_under_a_new_label(tmp_path):
    answer(tmp_path, b"task")
    assert any(tmp_path.iterdir())
    with pytest.raises(Refusal, match="same task"):
        answer(tmp_path, b"task", b"another context")
    answer(tmp_path, b"another task")
    answer(tmp_path, b"task", label="again")
    with pytest.raises(Refusal, match="same task"):
        answer(tmp_path, b"task", label="again")


def test_a_sender_may_answer_the_same_call_again_but_no_other(tmp_path):
    for _ in range(2):
        answer(tmp_path, b"task", round_id=b"call")
    with pytest.raises(Refusal, match="same task"):
        answer(tmp_path, b"task", round_id=b"another call")


def test_an_entry_under_a_rounds_codec_and_context_still_bars_its_task(tmp_path):
    Ledger(tmp_path, ME).add(H("ledger-task", b"codec", b"context"))
    with pytest.raises(Refusal, match="same task"):
        answer(tmp_path, b"task", b"context")
    answer(tmp_path, b"task", b"context", label="again")


def test_a_sum_of_everyone_is_neither_hashed_nor_recorded(tmp_path):
    ledger = TaskLedger(tmp_path, ME)
    ledger.task = pytest.fail
    ledger.enter("codec", b"", None, members_can_differ=False)
    assert not any(tmp_path.iterdir())


def test_an_arrays_digest_covers_its_type_shape_and_values_but_not_its_memory():
    values = np.arange(6, dtype="<i4").reshape(2, 3)
    same = [values.astype(">i4"), np.asfortranarray(values), values.repeat(2, axis=1)[:, ::2]]
    assert set(map(array_digest, same)) == {array_digest(values)}
    different = [values, values + 1, values.reshape(3, 2), values.view("<u4"), values[0, 0, ...]]
    assert len(set(map(array_digest, different))) == len(different)
    row = np.arange(6, dtype="<i4")
    assert array_digest(row[::2]) == array_digest(row[::2].copy())


def test_an_arrays_digest_is_fixed_because_ledgers_on_disk_rest_on_it():
    content = hashlib.sha256(b"\1\0\2\0").digest()
    assert array_digest(np.array([1, 2], "<u2")) == H("task-array", b"<u2 (2,)", content)

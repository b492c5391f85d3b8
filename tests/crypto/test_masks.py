import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from secagg.crypto import masks
from secagg.crypto.masks import Masks

A, B, C = (bytes([number]) * 32 for number in range(3))
CHUNK = masks._CHUNK_BYTES


def keystream(key, block, like):
    cipher = Cipher(algorithms.AES(key), modes.CTR((block << 64).to_bytes(16, "big")))
    return np.frombuffer(cipher.encryptor().update(bytes(like.nbytes)), like.dtype)


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("dtype", ["<u4", "<u8"])
def test_masks_are_plain_aes_ctr_whatever_the_threads(dtype, threads):
    reused = Masks([A, B], [C], threads)
    for block, size in [(0, 8), (5, 24), (2, CHUNK), (2**32 - 1, CHUNK + 8), (1, 4 * CHUNK + 24)]:
        lanes = np.arange(size // np.dtype(dtype).itemsize, dtype=dtype)
        a, b, c = (keystream(key, block, lanes) for key in (A, B, C))
        expected = lanes + a + b - c
        reused.apply(block, lanes)
        assert np.array_equal(lanes, expected)


@pytest.mark.parametrize(
    ("chunks", "threads", "parts"),
    [(1, 2, [(0, 1)]), (4, 2, [(0, 2), (2, 4)]), (5, 3, [(0, 2), (2, 4), (4, 5)])],
)
def test_threads_get_even_parts_of_whole_chunks(monkeypatch, chunks, threads, parts):
    given, lanes = [], CHUNK // 4
    monkeypatch.setattr(masks._Worker, "apply", lambda *call: given.append(call[-2:]))
    Masks([A], [], threads).apply(0, np.zeros(chunks * lanes, "<u4"))
    assert sorted(given) == [(start * lanes, stop * lanes) for start, stop in parts]


def test_failure_in_a_thread_is_raised_rather_than_leaving_lanes_bare():
    lanes = np.zeros(CHUNK, "<u4")
    lanes.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        Masks([A], [], 2).apply(0, lanes)


def test_short_key_is_rejected():
    with pytest.raises(ValueError, match="key size"):
        Masks([A[:16]], [], 1)

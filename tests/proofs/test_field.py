"""The field's NumPy arithmetic, against Python's integers."""

import numpy as np
import pytest

from secagg.crypto import field as field_module
from secagg.crypto.field import FIELDS
from secagg.crypto.hashing import digest
from secagg.crypto.masks import Keystream
from secagg.protocol.committee import totals
from secagg.protocol.committee.proofs import claim as claim_module
from secagg.protocol.committee.proofs import subsets
from secagg.protocol.committee.proofs.claim import Claim, Digits

every_field = pytest.mark.parametrize("field", FIELDS, ids=lambda field: str(field.bits))


class Scripted:
    """A keystream that gives the words that a test wants."""

    def __init__(self, *words):
        self.left = list(words)

    def words(self, count, dtype):
        taken, self.left = self.left[:count], self.left[count:]
        return np.array(taken, dtype)


def elements(field, *shape):
    """Random ones of either sign, with the extremes among them."""
    generator = np.random.default_rng(sum(shape))
    edges = generator.choice([0, 1, field.prime - 1, 1 - field.prime], shape)
    drawn = generator.integers(1 - field.prime, field.prime, shape)
    return np.where(generator.random(shape) < 0.3, edges, drawn)


def is_prime(number):
    return (number % np.arange(2, 2**20 + 1)).all()


def exact(values):
    return values.astype(object)


@every_field
def test_each_prime_is_the_largest_of_its_width(field):
    assert [n for n in range(field.prime, 2**field.bits) if is_prime(n)] == [field.prime]


@every_field
def test_products_are_those_of_whole_numbers(field):
    p, left, right = field.prime, elements(field, 5, 512), elements(field, 512, 7)
    assert (field.multiply(left, left[::-1]) == exact(left) * exact(left[::-1]) % p).all()
    product = exact(left) @ exact(right) % p
    assert (field.matmul(left, right) == product).all()
    assert (field.dot(left[:, None], right.T) == product).all()
    assert (field.matmul_large(left % p, right.astype(float), 512 * p) == product).all()


@every_field
def test_the_longest_sums_of_the_largest_products_are_exact(field):
    top = np.full(field_module.MOST_TERMS, field.prime - 1)
    assert field.dot(top, top) == len(top)
    wires = field.matmul_large(top[None, :512], top[:512, None].astype(float), 512 * field.prime)
    assert wires.tolist() == [[512]]


@every_field
@pytest.mark.parametrize("count", [1, 2, 3, 101])
def test_inverses(field, count):
    values = np.random.default_rng(count).integers(1, field.prime, count)
    assert field.inverses(values).tolist() == [pow(v, -1, field.prime) for v in values.tolist()]


@every_field
def test_words_past_the_prime_are_skipped_and_not_reduced(field):
    p, high = field.prime, 2**field.bits if field.bits > 32 else 0
    stream = Scripted(5, p, high + 6, 2**field.bits - 1, p, p - 1, 9)
    assert field.draw(stream, 3).tolist() == [5, 6, p - 1]
    assert stream.left == [9]


def test_points_skip_the_rows_and_each_other(monkeypatch):
    stream = Scripted(0, 514, 515, 515, 3, 900, 515, 901, 902)
    monkeypatch.setattr(claim_module, "Keystream", lambda key: stream)
    assert Claim(9, 9, FIELDS[0]).points(b"", b"", b"", b"") == [515, 900, 901]


@pytest.mark.parametrize("top", [1, 2, 3, 4, 5, 100, 127, 128])
def test_digits_reach_every_value_in_their_range_and_no_other(top):
    digits, values = Digits(top), np.arange(top + 1)
    assert set(digits.of(values).ravel()) <= {-1, 1}
    assert (digits.of(values) @ digits.weights == 2 * values - top).all()
    assert digits.weights.min() > 0 and digits.weights.sum() == top


@pytest.mark.parametrize("field", [FIELDS[0], FIELDS[-1]])
@pytest.mark.parametrize("lanes", [1, 300, 9_000, 40_000, 70_001])
def test_subset_sums_are_those_of_the_bits_drawn(field, lanes, monkeypatch):
    monkeypatch.setattr(subsets, "BLOCK_WORDS", block := 40_000)
    values, stream = elements(field, lanes) % field.prime, Keystream(digest("subsets", b"c1"))
    sizes = [min(block, lanes - start) for start in range(0, lanes, block)]
    words = np.hstack([stream.words(7 * size, np.dtype("<u2")).reshape(7, -1) for size in sizes])
    sums = [values[row >> bit & 1 == 1].sum() % field.prime for row in words for bit in range(16)]
    assert subsets.subset_sums(field, values, b"c1").tolist() == sums


def test_a_sum_is_reduced_before_it_can_overflow(monkeypatch):
    monkeypatch.setattr(totals, "MOST_TERMS", 4)
    total, top = totals.FieldSum(FIELDS[-1], 1), np.array([FIELDS[-1].prime - 1], np.uint64)
    for _ in range(50):
        total.add(top)
        assert total._total[0] < 4 * FIELDS[-1].prime
    assert total.reduced().tolist() == [FIELDS[-1].prime - 50]

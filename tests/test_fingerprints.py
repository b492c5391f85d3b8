"""The mutation tools may take two functions for the same only if no more than wording differs."""

import pytest

from tools.fingerprints import logic_of

FUNCTION = '''
def pay(cost):
    """Pay."""
    if cost > 1:
        raise Refusal(f"{cost} is too much")
    log.info("the cost was paid")
    return run("SELECT rho FROM spent", digest("set-up"))
'''


@pytest.mark.parametrize(
    ("old", "new", "is_wording"),
    [
        ("Pay.", "Pay for a round.", True),
        ('f"{cost} is too much"', "None", True),
        ("the cost was paid", "THE COST WAS PAID", True),
        ("cost > 1", "cost >= 1", False),
        ("Refusal", "UsageError", False),
        ("SELECT rho", "SELECT cost", False),
        ("set-up", "SET-UP", False),
    ],
)
def test_only_wording_is_ignored(old, new, is_wording):
    assert (logic_of(FUNCTION.replace(old, new)) == logic_of(FUNCTION)) == is_wording

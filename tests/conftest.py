from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, settings

from tests.undithered import without_dither

# Seeded and untimed, so that a run never depends on luck or on the machine's load.
settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def exact_means_in_frameworks(request):
    """Their tests tell who was included by exact means. Those of real models keep the dither."""
    exact = request.path.parent.name in ("flower", "nvflare") and "torch" not in request.path.name
    with without_dither() if exact else nullcontext():
        yield

from hypothesis import HealthCheck, settings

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

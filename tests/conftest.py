import matplotlib
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")

# No deadline: the first example of a test may have to compile.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

import gc
import os

import jax
import matplotlib
import pytest
from hypothesis import settings

# Both cores have a worker, and tracing makes many objects that live long.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(100_000)
matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield

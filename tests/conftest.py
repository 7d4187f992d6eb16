import gc
import os

import jax
import matplotlib
import pytest
from emulation import EmulatedCard
from hypothesis import settings

from jaxsim.backends import kernel
from jaxsim.engine import choice
from jaxsim.kernels.writer import Team
from jaxsim.tracing import kept

# Both cores have a worker, and tracing makes many objects that live long.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
gc.set_threshold(100_000)
matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Commands, here or in a process that a test starts, must leave the user's cache folder alone.
os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
jax.config.update("jax_enable_compilation_cache", False)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_trace_crosses_a_patch(request):
    """A kept trace takes jaxsim's own code for unchanged, which it is not where a test patches it."""
    patches = "monkeypatch" in request.fixturenames
    if patches:
        kept.clear()
    yield
    if patches:
        kept.clear()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def emulated_card(monkeypatch):
    """Kernels run on the CPU, and "auto" chooses as it would on a GPU."""
    card = EmulatedCard()
    monkeypatch.setattr(kernel, "card_of", lambda device: card)
    monkeypatch.setattr(choice, "fastest_first", lambda device: choice.ON_GPU)
    monkeypatch.setattr(choice, "_told", set())
    return card


@pytest.fixture
def any_card(request):
    """The machine's own card if it has one."""
    if jax.default_backend() != "gpu":
        request.getfixturevalue("emulated_card")


@pytest.fixture
def tiny_teams(monkeypatch):
    """Two warps of two threads share each run, and deal out even its smallest arrays."""
    if jax.default_backend() == "gpu":
        team = Team(threads=64, most_undealt=1)
    else:
        team = Team(threads=4, warp=2, most_undealt=1)
    return lambda: monkeypatch.setattr(kernel, "team_for", lambda *sizes: team)

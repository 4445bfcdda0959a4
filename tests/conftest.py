import jax
import pytest

from jaxpool import _platform

FORMULATION = jax.make_user_context("native")  # part of every jit's cache key


@pytest.fixture(autouse=True)
def promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True, scope="module")
def forget_programs():
    """Thousands of compiled programs would use up the process's memory maps."""
    yield
    jax.clear_caches()


@pytest.fixture(params=["native", "accelerator"])
def platform(request, monkeypatch):
    """Runs a test in this device's own formulation, and again in the accelerators'."""
    if request.param == "accelerator":
        monkeypatch.setattr(_platform, "run_pass", lambda cpu, other, *arrays: other(*arrays))
    with FORMULATION(request.param):
        yield

import collections

import jax
import pytest

from tests.targets import on


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of a test that is `sampled(n)`, the README's command runs the first case of every n."""
    seen = collections.Counter()
    for item in items:
        if (sampled := item.get_closest_marker("sampled")) and not item.get_closest_marker("slow"):
            if seen[item.function] % sampled.args[0]:
                item.add_marker("sweep")
            seen[item.function] += 1


@pytest.fixture(autouse=True)
def promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True, scope="module")
def forget_programs():
    """Thousands of compiled programs would use up the process's memory maps."""
    yield
    jax.clear_caches()


@pytest.fixture(
    params=["native", *(pytest.param(n, marks=pytest.mark.slow) for n in ("accelerator", "plain"))]
)
def target(request):
    """Runs a test with the plans of this device, and again with each other target's."""
    with on(request.param):
        yield request.param

import os

import pytest

os.environ["KERAS_BACKEND"] = "jax"


@pytest.fixture(autouse=True)
def promotion():
    """The peers themselves don't run under strict promotion."""

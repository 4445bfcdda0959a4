"""The manual's pages whose code needs other libraries."""

import pytest

from tests import test_docs


@pytest.mark.parametrize("page", test_docs.WITH_PEERS)
def test_the_examples_run_and_their_assertions_hold(page):
    test_docs.test_the_examples_run_and_their_assertions_hold(page)

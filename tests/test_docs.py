"""The code in the README and the manual."""

import re
from pathlib import Path

import pytest

import jaxpool as jp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = {
    page.name: re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8")) for page in PAGES
}


WITH_PEERS = ["converters.md", "recipes.md"]  # which tests/peers runs


@pytest.mark.parametrize("page", [page for page in CODE if CODE[page] and page not in WITH_PEERS])
def test_the_examples_run_and_their_assertions_hold(page):
    exec(compile("\n".join(CODE[page]), page, "exec"), {})


def test_the_reference_lists_every_function():
    assert sorted(re.findall(r"- (\w+)\n", (ROOT / "docs/api.md").read_text())) == jp.__all__

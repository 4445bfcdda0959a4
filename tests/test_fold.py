import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests import oracle
from tests.helpers import assert_close, check, pick, random_sliding, randomly, tied

MAX = {"init": -np.inf, "apply": lambda best, value: jnp.where(value > best, value, best)}
AVG = {
    "init": {"total": 0, "count": 0.0},
    "apply": lambda state, value: {"total": state["total"] + value, "count": state["count"] + 1},
    "aggregate": lambda state: state["total"] / jnp.maximum(state["count"], 1),
}


@pytest.mark.parametrize(("op", "fold"), [("max", MAX), ("avg", AVG)])
@randomly
def test_rebuilds(op, fold, rng):
    shape, geometry = random_sliding(rng, long=pick(rng, False, True))
    windows, x = oracle.sliding(shape, **geometry), tied(rng, shape)
    check(rng, lambda x: jp.fold_pool(x, **geometry, **fold), op, x, windows, geometry["axes"])


def test_cells_come_in_scan_order():
    x = np.array([[1, 2], [3, 4]], np.int32)
    digits = {"init": 0, "apply": lambda number, digit: 10 * number + digit}
    assert jp.fold_pool(x, 4, padding=1, axes=(0, 1), **digits).item() == 1234
    assert jp.fold_pool(x, 2, axes=(1, 0), **digits).item() == 1324


@pytest.mark.parametrize("window", [3, 41])
def test_padding_poisons_no_gradient(window):
    x = np.linspace(1, 2, 50, dtype=np.float32)
    geometry = {"window": window, "stride": 1, "padding": "same", "axes": 0}

    def folded(x, weight, init):
        return jp.fold_pool(x, **geometry, init=init, apply=lambda s, v: s + weight * jnp.log(v))

    def summed(x, weight, init):
        return init + jp.sum_pool(weight * jnp.log(x), **geometry)

    found, expected = (
        jax.grad(lambda *a, f=f: f(*a).sum(), (0, 1, 2))(x, 2.0, 1.0) for f in (folded, summed)
    )
    jax.tree.map(assert_close, found, expected)


def test_the_program_does_not_grow_with_the_window():
    def lines(window):
        grad = jax.grad(lambda x: jp.fold_pool(x, (window, window), stride=1, **AVG).sum())
        return jax.jit(grad).lower(np.ones((200, 200, 1), np.float32)).as_text().count("\n")

    assert lines(100) <= lines(6)

"""A kernel does all that `Kernel` says, or raises."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxpool._cpu.kernels import ChunkedWhole
from jaxpool._engine.by_id import ById
from jaxpool._engine.contracts import SLICES
from jaxpool._engine.geometry import Dimension, whole_axis
from jaxpool._engine.plan import Fold, Spread
from jaxpool._windows.bins.gathers import GatheredBins
from jaxpool._windows.kernels import Blocks, Slices, Whole
from jaxpool._windows.loop import Loop
from jaxpool._windows.segments.scatter import Scatter
from tests.helpers import each

X, PER_WINDOW = np.array([2, 3, 5, 7, 11], np.float32), np.array([2], np.float32)
SWEEPS, AXIS = (whole_axis(0, 5),), Dimension(0, 5, 1)
KERNELS = {  # each has one window, which is all of X
    "slices": Slices(SWEEPS),
    "blocks": Blocks(SWEEPS),
    "whole": Whole(SWEEPS),
    "chunks": ChunkedWhole(SWEEPS, 2),
    "loop": Loop(SWEEPS),
    "bins": GatheredBins(AXIS),
    "scatter": Scatter((AXIS,), np.zeros(5, np.int32), ById(SLICES)),
}


def product(kernel, filler=None):
    one, arrays = np.float32(1), map(jnp.asarray, (X, PER_WINDOW))
    return kernel.fold(Fold(lambda tap, x, y: x + y, lax.mul, one, *arrays, filler))


def spread_with_cells(kernel):
    return kernel.spread(
        Spread(lambda tap, x, y: x * y, jnp.asarray(PER_WINDOW), jnp.asarray(X), 0)
    )


@each([name for name in KERNELS if name != "scatter"])
def test_fold_takes_any_combiner_and_reads_each_cell_once(name):
    assert product(KERNELS[name]).tolist() == [np.prod(X + 2)]


@each([name for name in KERNELS if name != "loop"])
def test_spread_hands_over_the_cells(name):
    assert spread_with_cells(KERNELS[name]).tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("use", "name", "message"),
    [
        (product, "scatter", "only by lax.add"),
        (spread_with_cells, "loop", "can't hand cells"),
        (lambda kernel: product(kernel, filler=0), "loop", "no filler"),
    ],
)
def test_what_a_kernel_cannot_do_raises(use, name, message):
    with pytest.raises(NotImplementedError, match=message):
        use(KERNELS[name])

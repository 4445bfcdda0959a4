"""Pooling with the user's own reduction."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.typing import ArrayLike

from jaxpool._arguments import Ints, Padding, parse_sliding, refuse_absurd_padding
from jaxpool._boundary import extend
from jaxpool._errors import BadTypeError, BadValueError, public
from jaxpool._geometry import Sliding, Sweep, ceil_div
from jaxpool._kernels.base import positions, section
from jaxpool._launch import launch
from jaxpool._operands import parse_array

_MOST_UNROLLED = 27


@public
def fold_pool(
    x: ArrayLike,
    window: Ints,
    *,
    init: Any,
    apply: Callable[[Any, jax.Array], Any],
    aggregate: Callable[[Any], Any] | None = None,
    stride: Ints | None = None,
    padding: Padding = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
) -> Any:
    """Pools with a reduction of your own.

    Each window starts from `init`, takes `state = apply(state, value)` over its real cells in scan
    order, and gives `aggregate(state)`. Both functions work elementwise, on all windows at once.
    The geometry arguments are those of [`max_pool`][jaxpool.max_pool].

    As with `jax.jit`, the compiled program is found again by the functions' identity: define them
    once, outside a loop of eager calls.

    Args:
        x: The array to pool.
        window: The window's length along each pooled axis.
        init: The state of a window with no cell: a scalar, or a pytree of scalars.
        apply: Takes a state and a value, and returns the next state.
        aggregate: Takes the last state, and returns the result. By default, that state itself.

    Examples:
        A windowed variance, by Welford's method:

        >>> import jax.numpy as jnp, jaxpool as jp
        >>> def update(state, value):
        ...     count, mean, squares = state
        ...     moved = mean + (value - mean) / (count + 1)
        ...     return count + 1, moved, squares + (value - mean) * (value - moved)
        >>> def variance(state):
        ...     return state[2] / state[0]
        >>> x = jnp.array([1.0, 3.0, 5.0, 5.0, 0.0, 6.0])
        >>> print(jp.fold_pool(x, 2, axes=0, init=(0, 0.0, 0.0), apply=update, aggregate=variance))
        [1. 0. 9.]
    """
    x = parse_array("x", x)
    geometry = parse_sliding(x.shape, window, stride, padding, dilation, ceil_mode, axes)
    if not callable(apply):
        raise BadTypeError(f"apply is {apply!r}.\nPass a function of (state, value).")
    if aggregate is not None and not callable(aggregate):
        raise BadTypeError(f"aggregate is {aggregate!r}.\nPass a function of the state, or None.")
    leaves = jax.tree.leaves(init)
    if not leaves or any(np.ndim(leaf) or isinstance(leaf, str) for leaf in leaves):
        raise BadTypeError(f"init must hold scalars, got {init!r}.\nPass one, or a pytree of them.")
    return launch(_fold, (geometry, apply, aggregate), x, init, halos=True)


def _fold(
    geometry: Sliding,
    apply: Callable[[Any, jax.Array], Any],
    aggregate: Callable[[Any], Any] | None,
    x: jax.Array,
    init: Any,
) -> Any:
    refuse_absurd_padding(geometry)
    sweeps = [sweep.trimmed() for sweep in geometry.windows]
    state = _first_state(apply, init, jnp.zeros_like(x, shape=geometry.output_shape(x.shape)))
    if x.size != 0:
        for sweep in sweeps:
            x = _cells_read(x, sweep)
        take = partial(_take_tap, apply, sweeps, x)
        windows = [sweep.window for sweep in sweeps]
        visit = _visit_unrolled if math.prod(windows) <= _MOST_UNROLLED else _visit_in_loops
        state = visit(take, windows, state)
    return state if aggregate is None else aggregate(state)


def _first_state(apply: Callable[[Any, jax.Array], Any], init: Any, value: jax.Array) -> Any:
    """`init` for every window, in the dtypes that `apply` settles on."""
    state = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, value.shape), init)
    for _ in range(len(jax.tree.leaves(init)) + 1):  # a dtype may pass from leaf to leaf
        after = jax.eval_shape(apply, state, value)
        shapes = {leaf.shape for leaf in jax.tree.leaves(after)}
        if jax.tree.structure(after) != jax.tree.structure(init) or shapes - {(), value.shape}:
            raise BadValueError(
                f"apply returned {after}, for an init of structure {jax.tree.structure(init)} and "
                f"values of shape {value.shape}.\nReturn a state like init, computed elementwise."
            )
        state = jax.tree.map(lambda leaf, like: lax.full_like(value, leaf, like.dtype), init, after)
    return state


def _cells_read(x: jax.Array, sweep: Sweep) -> jax.Array:
    """The stretch of an axis that its windows span.

    The padding repeats the edge, so that `apply` only ever sees values from the data: at a made-up
    one its derivative might be infinite, which would reach the parameters that it closes over.
    """
    size = sweep.span + sweep.stride if sweep.symbolic else sweep.span
    before = max_dim(-sweep.start, 0)
    after = max_dim(sweep.start + size - sweep.length, 0)
    x = extend(x, sweep.axis, (before, after), "edge")
    return section(x, sweep.axis, sweep.start + before, size, 0)


def _take_tap(
    apply: Callable[[Any, jax.Array], Any],
    sweeps: Sequence[Sweep],
    x: jax.Array,
    state: Any,
    tap: Sequence[Any],
    real: Any = True,
) -> Any:
    """Applies one tap to the state of each window where that tap is a real cell."""
    for sweep, j in zip(sweeps, tap, strict=True):
        offset, size = j * sweep.dilation, x.shape[sweep.axis] - sweep.extent + 1
        if isinstance(j, int):
            x = lax.slice_in_dim(x, offset, offset + size, axis=sweep.axis)
        else:
            x = lax.dynamic_slice_in_dim(x, offset, size, sweep.axis)
        x = lax.slice_in_dim(x, 0, size, sweep.stride, sweep.axis)
        x = lax.slice_in_dim(x, 0, sweep.count, axis=sweep.axis)
        if not sweep.inside:
            at = positions(x.ndim, sweep.axis, sweep.count) * sweep.stride + sweep.start + offset
            real = real & (at >= 0) & (at < sweep.length)

    def choose(new: Any, old: jax.Array) -> jax.Array:
        new = jnp.broadcast_to(new, old.shape).astype(old.dtype)
        return new if real is True else jnp.where(real, new, old)

    # A discarded step must pass no gradient, not even 0 * NaN.
    operands = jax.tree.map(lambda leaf: choose(leaf, lax.stop_gradient(leaf)), (state, x))
    return jax.tree.map(choose, apply(*operands), state)


def _visit_unrolled(take: Callable[..., Any], windows: Sequence[int], state: Any) -> Any:
    @partial(jax.checkpoint, prevent_cse=False)
    def visit(state: Any) -> Any:
        for tap in itertools.product(*map(range, windows)):
            state = take(state, tap)
        return state

    return visit(state)


def _visit_in_loops(take: Callable[..., Any], windows: Sequence[int], state: Any) -> Any:
    """Two nested loops, so that reverse mode holds about `2 * sqrt(taps)` states at a time."""
    taps = math.prod(windows)
    width = math.isqrt(taps)
    numbers = jnp.arange(ceil_div(taps, width) * width, dtype=np.int32).reshape(-1, width)

    @partial(jax.checkpoint, prevent_cse=False)
    def one(state: Any, number: jax.Array) -> tuple[Any, None]:
        return take(state, jnp.unravel_index(number, windows), number < taps), None

    @partial(jax.checkpoint, prevent_cse=False)
    def row(state: Any, numbers: jax.Array) -> tuple[Any, None]:
        return lax.scan(one, state, numbers)

    return lax.scan(row, state, numbers)[0]

"""Runs a layer, a pool and a reader as one program, and checks what no rounding can excuse.

The layer is also run alone. Its output in the fused program may differ from that by rounding, so a
near tie may go either way. But a window's whole gradient must reach cells that hold its value.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from tests.generator.check import WrongAnswerError
from tests.generator.draw_fused import DERIVED, EMPTY, LAYERS, READERS
from tests.generator.oracle import expect
from tests.targets import on

SAMPLED_CELLS = 100_000
WHOLE_SHARES = ("max", "max_with_indices", "min", "first", "last", "roi_max")
PICKS = (*WHOLE_SHARES, "median", "quantile", "fold")
# The slopes of each live window add up to 1.
AVERAGES = (*PICKS, "avg", "logsumexp", "softmax", "roi_align")
DEVIATIONS = ("std", "var", "corr")
OPTIMISED = {"xla_backend_optimization_level": 3}


def check_fused(fused, target):
    """Compiles the program once, and checks it on each of its draws."""
    program = jax.jit(partial(_program, fused), compiler_options=OPTIMISED)
    layer = jax.jit(partial(_layer, fused), compiler_options=OPTIMISED)
    for number, arrays in enumerate(fused.call.draws):
        with on(target):
            try:
                fault = next(_faults(fused, target, program, layer, arrays), None)
            except Exception as error:
                error.add_note(str(fused))
                raise
        if fault:
            raise WrongAnswerError(f"{fault}\nDraw {number}, on {target!r}, of {fused}")


def _layer(fused, x):
    return LAYERS[fused.layer](x, fused.channels)


def _greater(state, value):
    return jnp.maximum(state, value.astype(state.dtype))


def _program(fused, arrays, direction):
    """The value, any indices, the pool's derivative in the layer's output, and what reads those."""
    call, (h, through_layer) = fused.call, jax.vjp(partial(_layer, fused), arrays["x"])
    arrays = arrays | {"scores": h, "y": h, "greater": _greater}
    if fused.derived is not None:
        given = arrays.get(fused.derived, h)
        some = jnp.resize(h, given.shape)
        arrays[fused.derived] = DERIVED[fused.derived](some, given)

    def pool(h):
        y = call(arrays | {"x": h})
        return y if isinstance(y, tuple) else (y, None)

    pool = jax.checkpoint(pool) if fused.within == "checkpoint" else pool
    derivative, also = 0, []
    if call.mode == "vjp":
        y, pull, indices = jax.vjp(pool, h, has_aux=True)
        (derivative,) = pull(direction.astype(y.dtype))
        also += through_layer(derivative) if fused.trains_layer else []
    elif call.mode == "jvp":
        y, derivative, indices = jax.jvp(pool, (h,), (direction.astype(h.dtype),), has_aux=True)
    else:
        y, indices = pool(h)
    # Negated, so that the results themselves need not be written out.
    return -y, indices, -derivative, [READERS[fused.reader](y), *also]


def _placed(fused, x):
    devices = jax.devices()[:2]
    if fused.within != "sharding":
        return x
    mesh = jax.sharding.Mesh(np.array(devices), ("batch",))
    return jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))


def _faults(fused, target, program, layer, arrays):
    """Yields a sentence for each thing that is wrong."""
    call, x = fused.call, arrays["x"]
    h = np.asarray(layer(x))
    rounding = max(float(jnp.finfo(x.dtype).eps), 1e-6)
    slack = 8 * rounding * max(float(abs(h).max()), 1)
    # On this backend, another's plans may add a long window's terms one after another.
    drift = 2e-5 if target == "native" else max(2e-5, 2**-25 * call.windows.taps)
    doubt = max(2 * rounding, drift)  # in a total of shares

    def run(direction):
        y, indices, derivative, _ = program(arrays | {"x": _placed(fused, x)}, direction)
        return -np.asarray(y, np.float64), indices, -np.asarray(derivative, np.float64)

    ones = np.ones(x.shape if call.mode == "jvp" else call.windows.result, np.float32)
    y, indices, derivative = run(ones)
    live = y != EMPTY
    if not (np.isfinite(y).all() and np.isfinite(derivative).all()):
        yield "A value or a derivative is not finite."
    if call.statistic == "segment_softmax":
        yield from _softmax_faults(y, arrays["ids"], call.windows.axes[0], doubt)
        return
    if call.statistic in AVERAGES:
        yield from _lost_gradient(call, y, live, derivative, doubt)
        beyond = np.maximum(h.min() - y, (y - h.max()) * (call.statistic != "logsumexp"))
        if (live & (beyond > slack + drift * abs(y))).any():
            yield "A value lies outside the range of the cells."
    if indices is not None:
        held = _at_indices(h, np.asarray(indices), call.windows.axes)
        if (wrong := live & ((np.asarray(indices) < 0) | (abs(held - y) > slack))).any():
            yield f"{wrong.sum()} of {y.size} indices name no cell that holds the value."
    if fused.derived is None:
        cells = arrays | dict.fromkeys(("x", "y", "scores"), h)
        yield from _window_faults(call, cells, run, y, slack, doubt)


def _softmax_faults(weights, ids, axis, doubt):
    totals = np.zeros((ids.max() + 1, *np.delete(weights.shape, axis)))
    np.add.at(totals, ids, np.moveaxis(weights, axis, 0))
    if (worst := abs(totals - 1).max()) > doubt:
        yield f"A segment's weights are {worst:.2g} away from a total of 1."


def _lost_gradient(call, y, live, derivative, doubt):
    """With a cotangent or a tangent of ones. Whole shares add up exactly, until they are many."""
    whole = call.statistic in WHOLE_SHARES
    if call.mode == "jvp" and (worst := abs(derivative - live).max()) > doubt:
        yield f"A window's slopes are {worst:.2g} away from a total of 1."
    if call.mode == "vjp":
        rounded = derivative[derivative > 1 / doubt] if whole else derivative
        if abs(derivative.sum() - live.sum()) > doubt * abs(rounded).sum():
            yield f"{live.sum()} live windows pass on a gradient of {derivative.sum():.7g}."


def _at_indices(h, indices, axes):
    def flat(x):
        x = np.moveaxis(x, axes, range(-len(axes), 0))
        return x.reshape(*x.shape[: -len(axes)], -1)

    held = np.take_along_axis(flat(h), flat(indices), -1).astype(np.float64)
    shape = np.moveaxis(indices, axes, range(-len(axes), 0)).shape
    return np.moveaxis(held.reshape(shape), range(-len(axes), 0), axes)


def _apart(call, arrays):
    """The flat positions of some windows that share no cell, and the cells of each."""
    shape, rng = call.windows.result, np.random.default_rng(0)
    count = min(max(SAMPLED_CELLS // call.windows.taps, 4), 2000)
    drawn = rng.integers(math.prod(shape), size=count)
    taken, chosen = np.zeros(arrays["x"].size, bool), {}
    listing = call.windows.cells(np.unravel_index(drawn, shape), arrays)
    for window, cells in zip(drawn, listing.sources, strict=True):
        if not taken[cells := np.unique(cells[cells >= 0])].any():
            taken[cells], chosen[window] = True, cells
    return np.array(list(chosen)), list(chosen.values())


def _window_faults(call, arrays, run, y, slack, doubt):
    """Checks a sample of the windows one by one."""
    (chosen, cells), h = _apart(call, arrays), arrays["x"].astype(np.float64).ravel()
    y, held = y.ravel()[chosen], [h[own] for own in cells]
    constant = np.array([np.ptp(values) == 0 for values in held])
    if arrays["x"].ndim - 1 in call.windows.axes:
        # The layer's own loop may round the cells after its last full vector differently.
        length = arrays["x"].shape[-1]
        in_tail = [own % length >= length - length % 8 for own in cells]
        constant &= [tail.all() or not tail.any() for tail in in_tail]
    if call.statistic in DEVIATIONS:
        if (wrong := constant & (y != (EMPTY if call.statistic == "corr" else 0))).any():
            yield f"{wrong.sum()} constant windows deviate, and one gives {y[wrong][0]:.3g}."
        if call.statistic == "corr" and (abs(y[y != EMPTY] - 1) > 1e-4).any():
            yield "An array's correlation with itself is not 1."
    if call.statistic == "fold":
        expected, error = np.array([values.max() for values in held]), 0
    else:
        expected, error = expect(call, arrays, np.unravel_index(chosen, call.windows.result)).value
    # A norm grows with its window, and a variance with the square of its cells.
    grown = {"lp": np.sqrt([len(own) for own in cells]), "var": 4 * max(abs(h).max(), 1)}
    wrong = abs(y - expected) > slack * grown.get(call.statistic, 1) + error + 4 * doubt * abs(
        expected
    )
    if call.statistic != "corr" and wrong.any():
        yield f"{wrong.sum()} values are wrong, such as {y[wrong][0]} for {expected[wrong][0]}."

    if call.mode == "vjp" and call.statistic in AVERAGES:
        cotangent = np.zeros(call.windows.result, np.float32)
        cotangent.flat[chosen] = 1
        gradient = run(cotangent)[2].ravel()
        for own, values, value in zip(cells, held, y, strict=True):
            shares = gradient[own]
            # Float16 has few digits left for the tiny shares of a long window.
            if abs(shares.sum() - 1) > doubt + 6e-8 * len(own):
                yield f"A window's cells get {shares.sum():.7g} of its cotangent."
            if call.statistic in PICKS and abs(shares @ values - value) > slack:
                yield f"The gradient of {value:.7g} goes to cells that hold {shares @ values:.7g}."

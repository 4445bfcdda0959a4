"""Draws small models of two or three pools, to convert to ONNX and run there against JAX."""

import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from tests.generator.draw_data import chance, ints, pick
from tests.generator.draw_windows import legally_causal

# Each takes the array so far as `a`. `m` is a constant of its shape, but for the batch.
STEPS = (
    *("a", "jax.nn.relu(a)", "jax.nn.relu(a)", "-a", "jnp.tanh(a)", "a + a", "a * m", "a + m"),
    *("jnp.minimum(a, m)", "jnp.maximum(m, a)", "a + jp.max_pool(a, 1, axes=AXES)"),
    "jax.lax.cond(x.sum() > 0, lambda a: a + 1, lambda a: 2 * a, a)",
)
CONVOLVED = "jax.nn.relu(convolve(a))"
POOLS = (*["max", "avg"] * 4, "min", "sum", "std", "median", "logsumexp")


def convolve(x):
    """A channels-last convolution, which jax2onnx puts between two `Transpose` nodes."""
    kernel = np.random.default_rng(0).integers(-1, 2, (3, 3, x.shape[3], x.shape[3]))
    numbers = ("NHWC", "HWIO", "NHWC")
    kernel = kernel.astype(np.float32)
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers)


def constant(shape):
    return np.random.default_rng(1).integers(-4, 5, shape).astype(np.float32)


@dataclass(frozen=True)
class Model:
    """`source` defines `model(x)`. A shape's first length is "B" if the batch is dynamic."""

    source: str
    shape: tuple
    origin: str = "model"

    def function(self):
        names = {"jax": jax, "jnp": jnp, "jp": jp, "convolve": convolve, "constant": constant}
        exec(self.source, names)
        return names["model"]

    def inputs(self):
        rng, batches = np.random.default_rng(2), (1, 3) if self.shape[0] == "B" else self.shape[:1]
        return [rng.integers(-9, 10, (n, *self.shape[1:])).astype(np.float32) for n in batches]


def _pool(rng, shape, axes):
    """A pool's call, none of whose windows is empty."""
    name, lengths = pick(rng, *POOLS), [shape[axis] for axis in axes]
    if chance(rng, 0.15):
        window = pick(rng, None, f"jp.Bins({ints(rng, 1, lengths, len(axes))})")
        return f"jp.{name}_pool(a, {window}, axes={axes})"
    window = ints(rng, 1, 3, len(axes))
    keywords = {
        "stride": pick(rng, None, 1, 2, ints(rng, 1, 4, len(axes))),
        "padding": pick(rng, 0, 0, "same", "causal", [ints(rng, 0, k - 1, 2) for k in window]),
        "dilation": pick(rng, 1, 1, 1, min(2, *lengths)),
        "ceil_mode": chance(rng, 0.3),
        "pad_mode": pick(rng, *["ignore"] * 6, "zeros", "edge", "reflect"),
    }
    keywords = legally_causal(window, keywords, window)
    if name == "avg":
        keywords["count_include_pad"] = chance(rng, 0.3)
    listed = ", ".join(f"{key}={value!r}" for key, value in keywords.items())
    return f"jp.{name}_pool(a, {window}, axes={axes}, {listed})"


def _shape_after(call, shape):
    """None if the window doesn't fit."""
    try:
        pool = eval(f"lambda a: {call}", {"jp": jp})
        return jax.eval_shape(pool, jax.ShapeDtypeStruct(shape, np.float32)).shape
    except ValueError:
        return None


def draw_model(seed):
    rng = np.random.default_rng([seed, 4])
    side = int(rng.integers(2, 9))  # with equal lengths, a wrong layout has the right shape
    given = (
        pick(rng, 1, 2),
        *pick(rng, (side,) * 3, ints(rng, 1, 9, 3), (2 * side, 2 * side, side)),
    )
    axes = pick(rng, (1, 2), (1, 2), (1, 2), (2, 3), (1,), (2,), (1, 2, 3))
    shape, lines, kept = given, ["a = x"], []

    def add(expression):
        lines.append(f"a = a{len(lines)} = {expression}")
        if chance(rng, 0.4):
            kept.append(f"a{len(lines) - 1}")

    count = pick(rng, 2, 2, 3)
    convolved = rng.integers(2 * count)  # once at most, since jax2onnx gets two in a row wrong
    for number in range(count):
        step = CONVOLVED if number == convolved else pick(rng, *STEPS)
        add(re.sub(r"\bm\b", f"constant({(1, *shape[1:])})", step).replace("AXES", str(axes)))
        while not (after := _shape_after(call := _pool(rng, shape, axes), shape)):
            pass
        add(call)
        shape = after
    outputs = dict.fromkeys([*kept, f"a{len(lines) - 1}"])
    source = "\n    ".join(["def model(x):", *lines, f"return [{', '.join(outputs)}]"])
    return Model(source, ("B", *given[1:]) if chance(rng, 0.6) else given)


def check_model(model, target):
    from tests.peers.converting import Converted  # only this family needs ONNX

    try:
        converted = Converted(model.function(), model.shape)
        for x in model.inputs():
            converted.check(x, tolerance=1e-4)
    except Exception as error:
        error.add_note(f"{model.origin}, for an input of {model.shape}:\n{model.source}")
        raise

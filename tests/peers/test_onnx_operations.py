"""The plugin's translation of single lax operations, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxpool.onnx_plugin._sealed import sealed
from tests.peers.converting import Converted, spec

FLOATS = np.array([[-2.5, -0.5, 1e-9, 0.5], [1.5, 2.5, 7, -1], [np.nan, np.inf, -np.inf, 0]], "f")
INTS = np.array([[-(2**31), -7, -1, 0], [1, 2, 5, 31], [32, 1000, 2**30, 2**31 - 1]], np.int32)
AT = np.array([3, -9, 0, 3, 4], np.int32)


def count_down(n):
    return lax.while_loop(lambda s: s[0] > 0, lambda s: (s[0] // 2, s[1] + 1), (n, 0))[1]


ON_FLOATS = {
    "round": lambda x: (lax.round(x), jnp.round(x)),
    "functions": lambda x: (jnp.log1p(x), jnp.expm1(x), lax.exp2(x), lax.rsqrt(x), jnp.square(x)),
    "powers": lambda x: [lax.integer_pow(x, n) for n in (-2, 0, 1, 5)],
    "clamp": lambda x: lax.clamp(-1.0, x, 2.0),
    "running": lambda x: (lax.cummax(x, 1), lax.cummin(x, 0, reverse=True), lax.cumsum(x, 1)),
    "pad": lambda x: lax.pad(x, 9.0, [(1, 0, 0), (-1, 2, 2)]),
    "split": lambda x: (*jnp.split(x, [1], 1), *jnp.unstack(x, axis=1), jnp.tile(x, (2, 2))),
    "dot": lambda x: jnp.einsum("bi,bj->bji", x, x),
    "take": lambda x: [jnp.take(x, AT, 1, mode=mode) for mode in ("clip", "fill")],
    "take along": lambda x: jnp.take_along_axis(x, (x > 0).astype(int), 1),
    "slices": lambda x: jax.vmap(lambda at: lax.dynamic_slice(x, (0, at), (1, 2)))(AT),
    "update": lambda x: lax.dynamic_update_slice(x, 2 * x[:, :2], (0, 7)),
    "scatter": lambda x: [
        getattr(jnp.ones_like(x).at[:, AT[:4]], name)(x) for name in ("add", "max", "min")
    ],
    "scan": lambda x: lax.scan(lambda a, b: (a + b, a * b), x[:, 0], x.T, reverse=True),
}
ON_INTS = {
    "shifts": lambda x: [
        shift(x, jnp.full_like(x, n))
        for shift in (lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical)
        for n in (0, 1, 30, 31, 32)
    ],
    "leading zeros": lambda x: (lax.clz(x), lax.clz(x.astype(np.uint8))),
    "division": lambda x: (x // 3, x % -3, lax.div(x, 4), lax.rem(x, 4)),
    "narrow": lambda x: (x.astype(np.int8) * 3).astype(np.int32),
    "select": lambda x: lax.select_n(x % 3, x, -x, ~x),
    "loop": jax.vmap(jax.vmap(count_down)),
}


@pytest.mark.parametrize("name", ON_FLOATS | ON_INTS)
def test_an_operation(name):
    function, x = (ON_FLOATS[name], FLOATS) if name in ON_FLOATS else (ON_INTS[name], INTS)
    converted = Converted(lambda x: sealed(name, function, x), spec(("B", 4), x.dtype))
    converted.check(x, tolerance=1e-5 if name in ON_FLOATS else 0)

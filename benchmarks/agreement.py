"""Checks values on JAX's default device: against the CPU's, and inside jitted networks."""

import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.every_function import CALLS, SMOOTH
from tests.generator.check_fused import check_fused
from tests.generator.draw_fused import TURNS, Fused, draw_fused
from tests.generator.known_fused import KNOWN

SHAPE = (2, 21, 38, 8)  # large enough for a GPU's threads to race, and for long sums
TOLERANCES = {"float32": 1e-4, "bfloat16": 2**-6}  # as a share of the largest finite element
FUSED = {f"fused: {name}": case for name, case in KNOWN.items()}
FUSED |= {f"fused: seed {seed}": partial(draw_fused, seed) for seed in range(0, len(TURNS), 3)}


def _inputs(name: str, dtype: str) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    ties = rng.integers(-3, 4, SHAPE).astype(np.float32)
    inputs = {"ties": ties, "noise": rng.standard_normal(SHAPE, np.float32)}
    if name not in SMOOTH:  # whose gradients beside NaN are not promised
        inputs["NaN"] = np.where(rng.random(SHAPE) < 0.002, np.nan, ties)
    return {label: x.astype(jnp.dtype(dtype)) for label, x in inputs.items()}


def _results(pool: Callable[[jax.Array], jax.Array], x: jax.Array) -> dict[str, jax.Array]:
    """A value alone is planned otherwise than one on the way to a gradient."""
    y, pull = jax.vjp(pool, x)
    cotangent = (jnp.arange(y.size) % 3 + 1).reshape(y.shape).astype(y.dtype)
    return {"value": pool(x), "value under vjp": y, "gradient": pull(cotangent)[0]}


def _fault(name: str, dtype: str) -> str | None:
    """What went wrong with one call, if anything did."""
    program, label = jax.jit(lambda x: _results(CALLS[name], x)), "the inputs"
    try:
        for data, x in _inputs(name, dtype).items():
            label = f"the call on {data}"
            found, expected = program(x), program(jax.device_put(x, jax.devices("cpu")[0]))
            for result in found:
                label = f"the {result} on {data}"
                _assert_close(found[result], expected[result], TOLERANCES[dtype])
    except Exception as error:
        return f"{name}, {dtype}: {label}\n{''.join(traceback.format_exception_only(error))}"
    return None


def _assert_close(found: Any, expected: Any, tolerance: float) -> None:
    found, expected = (np.asarray(array, np.float32) for array in (found, expected))
    largest = np.max(abs(expected), initial=0, where=np.isfinite(expected))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest)


def _fused_fault(name: str, case: Callable[[], Fused]) -> str | None:
    try:
        check_fused(case(), "native")
    except Exception as error:
        return f"{name}\n{''.join(traceback.format_exception_only(error))}"
    return None


def compare(selected: Callable[[str], bool]) -> int:
    """Prints each check that fails, and returns how many did."""
    checks = [partial(_fault, name, t) for name in filter(selected, CALLS) for t in TOLERANCES]
    checks += [partial(_fused_fault, name, FUSED[name]) for name in filter(selected, FUSED)]
    failures = 0
    with ThreadPoolExecutor() as threads:  # the time goes into compiling
        for fault in filter(None, threads.map(lambda check: check(), checks)):
            failures += 1
            print(fault, flush=True)
    print(f"{len(checks) - failures} of {len(checks)} checks pass.", flush=True)
    return failures

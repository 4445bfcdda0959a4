"""Measures one row: a workload in one layout and mode, against its peers."""

from collections.abc import Collection
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import jax_pools
from benchmarks.timing import Contender, compiled, race
from benchmarks.workloads import Workload, cotangent

PEERS = ("stock", "eager", "compile", "floor")  # the middle two are PyTorch's


@dataclass(frozen=True)
class Row:
    """One race's results. `torch` is the faster of `eager` and `compile`."""

    suite: str
    name: str
    op: str
    layout: str
    mode: str
    milliseconds: dict[str, float]
    compile_seconds: dict[str, float]
    scratch_bytes: dict[str, int]
    gigabytes_per_second: dict[str, float]
    checked_against: str | None

    def speedup(self, peer: str) -> float | None:
        times = self.milliseconds
        return times[peer] / times["jaxpool"] if peer in times else None


def run(
    suite: str,
    w: Workload,
    mode: str,
    contenders: dict[str, Contender],
    rounds: int,
    checked_against: str | None = None,
    traffic: dict[str, int] | None = None,
) -> Row:
    """Times the contenders. `traffic` is the bytes that each must at least read and write."""
    times = race(contenders, rounds)
    if torch_times := [times[name] for name in ("eager", "compile") if name in times]:
        times["torch"] = min(torch_times)
    return Row(
        suite,
        w.name,
        w.op,
        w.layout,
        mode,
        times,
        {n: c.compile_seconds for n, c in contenders.items() if c.compile_seconds is not None},
        {n: c.scratch_bytes for n, c in contenders.items() if c.scratch_bytes is not None},
        {n: size / times[n] / 1e6 for n, size in (traffic or {}).items() if n in times},
        checked_against,
    )


def measure(suite: str, w: Workload, mode: str, peers: Collection[str], rounds: int) -> Row:
    """Checks jaxpool's results against a peer's, and then times them all."""
    jax.clear_caches()  # so that compile times include all the tracing
    x = jnp.asarray(w.input(), w.dtype)
    shape = jax.eval_shape(jax_pools.ours(w), x).shape
    jax.clear_caches()
    host_cotangent = cotangent(shape)
    g = jnp.asarray(host_cotangent, w.dtype)

    contenders = {"jaxpool": compiled(jax_pools.in_mode(jax_pools.ours(w), mode), x, g)}
    expected, reference = (), None
    if "floor" in peers:
        contenders["floor"] = compiled(jax_pools.floor(mode), x, g)
    if "stock" in peers and (stock := jax_pools.stock(w, mode)):
        contenders["stock"] = compiled(jax_pools.in_mode(stock, mode), x, g)
        expected, reference = contenders["stock"].call(), "stock"
    for name in ("compile", "eager"):
        if name in peers:
            from benchmarks import torch_pools

            contenders[name] = torch_pools.contender(w, mode, host_cotangent, name == "compile")
            expected = [torch_pools.to_numpy(w, tensor) for tensor in contenders[name].call()]
            reference = name

    # The peers add up 16-bit gradients in 16 bits.
    tolerance = 1e-3 if w.dtype == "float32" else 5e-2
    for found, wanted in zip(contenders["jaxpool"].call(), expected, strict=False):
        found, wanted = (np.asarray(array, np.float32) for array in (found, wanted))
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=f"{w}, {mode}")

    once = x.nbytes + g.nbytes
    traffic = {"jaxpool": once, "floor": 2 * x.nbytes}
    if mode == "train":
        traffic = {"jaxpool": 2 * once, "floor": 2 * once}
    return run(suite, w, mode, contenders, rounds, reference, traffic)

"""Each workload in PyTorch, on the same memory layout."""

import importlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.timing import Contender
from benchmarks.workloads import Workload

torch: Any = importlib.import_module("torch")


def _tensor(w: Workload, array: jax.Array) -> Any:
    """A copy of the array as (N, C, ...), with its strides kept.

    A sequence becomes an image of height 1, since only images have channels-last kernels.
    """
    tensor = torch.from_dlpack(array).clone()
    if len(w.axes) == 1:
        tensor = tensor.unsqueeze(w.axes[0])
    return tensor.movedim(-1, 1) if w.layout == "last" else tensor


def to_jax(w: Workload, tensor: Any) -> jax.Array:
    tensor = tensor.movedim(1, -1) if w.layout == "last" else tensor
    tensor = tensor.squeeze(w.axes[0]) if len(w.axes) == 1 else tensor
    return jnp.from_dlpack(tensor.detach().contiguous())


def _pool(w: Workload) -> Callable[[Any], Any]:
    rank = max(len(w.axes), 2)

    def named(name: str) -> Any:
        return getattr(torch.nn.functional, f"{name}{rank}d")

    def sizes(value: int, other: int = 1) -> tuple[int, ...]:
        return (other,) * (rank - len(w.axes)) + (value,) * len(w.axes)

    geometry = (sizes(w.window), sizes(w.stride), sizes(w.padding, 0))
    max_pool, avg_pool, unpool = named("max_pool"), named("avg_pool"), named("max_unpool")
    adaptive_avg, adaptive_max = named("adaptive_avg_pool"), named("adaptive_max_pool")
    absent = _tensor(w, jnp.asarray(~w.mask())) if w.op == "masked_max" else None
    return {
        "max": lambda x: max_pool(x, *geometry, sizes(w.dilation), w.ceil_mode),
        "avg": lambda x: avg_pool(x, *geometry, w.ceil_mode, count_include_pad=False),
        "adaptive_avg": lambda x: adaptive_avg(x, w.size),
        "adaptive_max": lambda x: adaptive_max(x, w.size),
        "global_max": lambda x: adaptive_max(x, 1),
        "masked_max": lambda x: max_pool(x.masked_fill(absent, -torch.inf), *geometry),
        "unpool": lambda x: unpool(*max_pool(x, *geometry, return_indices=True), *geometry),
    }[w.op]


def _wait(tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    if tensors[0].is_cuda:
        torch.cuda.synchronize()
    return tensors


def contender(
    w: Workload, mode: str, cells: jax.Array, cotangent: jax.Array, compile_it: bool
) -> Contender:
    pool = _pool(w)
    if compile_it:
        torch.compiler.reset()
        pool = torch.compile(pool, dynamic=False)
    x, g = _tensor(w, cells).requires_grad_(mode == "train"), _tensor(w, cotangent)

    def start() -> tuple[Any, ...]:
        y = pool(x)
        return (y, *torch.autograd.grad(y, x, g)) if mode == "train" else (y,)

    return Contender(start, wait=_wait)

"""The pooling functions of `torch.nn.functional`.

Inputs are `(N, C, spatial...)` or `(C, spatial...)`. Indices are int32.

Examples:
    >>> import jax.numpy as jnp
    >>> from jaxpool.compat import torch as F
    >>> F.max_pool2d(jnp.ones((8, 64, 112, 112)), kernel_size=3, stride=2, padding=1).shape
    (8, 64, 56, 56)
"""

from __future__ import annotations

from collections.abc import Sequence

import jax

from jaxpool._types import Pooled
from jaxpool.compat._shared import OutputSize, Sizes, drop_in
from jaxpool.compat._torch_call import Call as _Call
from jaxpool.compat._torch_call import is_one as _is_one

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool1d_with_indices",
    "adaptive_max_pool2d",
    "adaptive_max_pool2d_with_indices",
    "adaptive_max_pool3d",
    "adaptive_max_pool3d_with_indices",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool2d_with_indices",
    "fractional_max_pool3d",
    "fractional_max_pool3d_with_indices",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool1d_with_indices",
    "max_pool2d",
    "max_pool2d_with_indices",
    "max_pool3d",
    "max_pool3d_with_indices",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

_drop_in = drop_in(x="input", values="input", window="kernel_size", size="output_size")


@_drop_in
def max_pool1d(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """As `torch.nn.functional.max_pool1d`."""
    return _Call("max_pool1d", input, 1).max(
        kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


@_drop_in
def max_pool2d(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """As `torch.nn.functional.max_pool2d`."""
    return _Call("max_pool2d", input, 2).max(
        kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


@_drop_in
def max_pool3d(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """As `torch.nn.functional.max_pool3d`."""
    return _Call("max_pool3d", input, 3).max(
        kernel_size, stride, padding, dilation, ceil_mode, return_indices
    )


@_drop_in
def avg_pool1d(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> jax.Array:
    """As `torch.nn.functional.avg_pool1d`."""
    return _Call("avg_pool1d", input, 1).avg(
        kernel_size, stride, padding, ceil_mode, count_include_pad, None
    )


@_drop_in
def avg_pool2d(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> jax.Array:
    """As `torch.nn.functional.avg_pool2d`."""
    return _Call("avg_pool2d", input, 2).avg(
        kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


@_drop_in
def avg_pool3d(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> jax.Array:
    """As `torch.nn.functional.avg_pool3d`."""
    return _Call("avg_pool3d", input, 3).avg(
        kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


@_drop_in
def lp_pool1d(
    input: jax.Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """As `torch.nn.functional.lp_pool1d`, which takes no absolute value."""
    return _Call("lp_pool1d", input, 1).lp(norm_type, kernel_size, stride, ceil_mode)


@_drop_in
def lp_pool2d(
    input: jax.Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """As `torch.nn.functional.lp_pool2d`, which takes no absolute value."""
    return _Call("lp_pool2d", input, 2).lp(norm_type, kernel_size, stride, ceil_mode)


@_drop_in
def lp_pool3d(
    input: jax.Array,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> jax.Array:
    """As `torch.nn.functional.lp_pool3d`, which takes no absolute value."""
    return _Call("lp_pool3d", input, 3).lp(norm_type, kernel_size, stride, ceil_mode)


@_drop_in
def adaptive_avg_pool1d(input: jax.Array, output_size: OutputSize) -> jax.Array:
    """As `torch.nn.functional.adaptive_avg_pool1d`."""
    return _Call("adaptive_avg_pool1d", input, 1).adaptive_avg(output_size)


@_drop_in
def adaptive_avg_pool2d(input: jax.Array, output_size: OutputSize) -> jax.Array:
    """As `torch.nn.functional.adaptive_avg_pool2d`."""
    return _Call("adaptive_avg_pool2d", input, 2, any_batch=_is_one(output_size)).adaptive_avg(
        output_size
    )


@_drop_in
def adaptive_avg_pool3d(input: jax.Array, output_size: OutputSize) -> jax.Array:
    """As `torch.nn.functional.adaptive_avg_pool3d`."""
    return _Call("adaptive_avg_pool3d", input, 3, any_batch=_is_one(output_size)).adaptive_avg(
        output_size
    )


@_drop_in
def adaptive_max_pool1d(
    input: jax.Array, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """As `torch.nn.functional.adaptive_max_pool1d`."""
    return _Call("adaptive_max_pool1d", input, 1).adaptive_max(output_size, return_indices)


@_drop_in
def adaptive_max_pool2d(
    input: jax.Array, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """As `torch.nn.functional.adaptive_max_pool2d`."""
    return _Call("adaptive_max_pool2d", input, 2).adaptive_max(output_size, return_indices)


@_drop_in
def adaptive_max_pool3d(
    input: jax.Array, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """As `torch.nn.functional.adaptive_max_pool3d`."""
    return _Call("adaptive_max_pool3d", input, 3).adaptive_max(output_size, return_indices)


@_drop_in
def max_unpool1d(
    input: jax.Array,
    indices: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """As `torch.nn.functional.max_unpool1d`."""
    return _Call("max_unpool1d", input, 1).unpool(
        indices, kernel_size, stride, padding, output_size
    )


@_drop_in
def max_unpool2d(
    input: jax.Array,
    indices: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """As `torch.nn.functional.max_unpool2d`."""
    return _Call("max_unpool2d", input, 2).unpool(
        indices, kernel_size, stride, padding, output_size
    )


@_drop_in
def max_unpool3d(
    input: jax.Array,
    indices: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> jax.Array:
    """As `torch.nn.functional.max_unpool3d`."""
    return _Call("max_unpool3d", input, 3).unpool(
        indices, kernel_size, stride, padding, output_size
    )


@_drop_in
def fractional_max_pool2d(
    input: jax.Array,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: jax.Array | None = None,
    *,
    key: jax.Array | None = None,
) -> Pooled:
    """As `torch.nn.functional.fractional_max_pool2d`, given `key` or `_random_samples`."""
    return _Call("fractional_max_pool2d", input, 2).fractional(
        kernel_size, output_size, output_ratio, return_indices, _random_samples, key
    )


@_drop_in
def fractional_max_pool3d(
    input: jax.Array,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: jax.Array | None = None,
    *,
    key: jax.Array | None = None,
) -> Pooled:
    """As `torch.nn.functional.fractional_max_pool3d`, given `key` or `_random_samples`."""
    return _Call("fractional_max_pool3d", input, 3).fractional(
        kernel_size, output_size, output_ratio, return_indices, _random_samples, key
    )


@_drop_in
def max_pool1d_with_indices(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.max_pool1d_with_indices`. It always gives indices."""
    return _Call("max_pool1d_with_indices", input, 1).max(
        kernel_size, stride, padding, dilation, ceil_mode, True
    )


@_drop_in
def max_pool2d_with_indices(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.max_pool2d_with_indices`. It always gives indices."""
    return _Call("max_pool2d_with_indices", input, 2).max(
        kernel_size, stride, padding, dilation, ceil_mode, True
    )


@_drop_in
def max_pool3d_with_indices(
    input: jax.Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.max_pool3d_with_indices`. It always gives indices."""
    return _Call("max_pool3d_with_indices", input, 3).max(
        kernel_size, stride, padding, dilation, ceil_mode, True
    )


@_drop_in
def adaptive_max_pool1d_with_indices(
    input: jax.Array, output_size: OutputSize, return_indices: bool = False
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.adaptive_max_pool1d_with_indices`. It always gives indices."""
    return _Call("adaptive_max_pool1d_with_indices", input, 1).adaptive_max(output_size, True)


@_drop_in
def adaptive_max_pool2d_with_indices(
    input: jax.Array, output_size: OutputSize, return_indices: bool = False
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.adaptive_max_pool2d_with_indices`. It always gives indices."""
    return _Call("adaptive_max_pool2d_with_indices", input, 2).adaptive_max(output_size, True)


@_drop_in
def adaptive_max_pool3d_with_indices(
    input: jax.Array, output_size: OutputSize, return_indices: bool = False
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.adaptive_max_pool3d_with_indices`. It always gives indices."""
    return _Call("adaptive_max_pool3d_with_indices", input, 3).adaptive_max(output_size, True)


@_drop_in
def fractional_max_pool2d_with_indices(
    input: jax.Array,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: jax.Array | None = None,
    *,
    key: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.fractional_max_pool2d_with_indices`. It always gives indices."""
    return _Call("fractional_max_pool2d_with_indices", input, 2).fractional(
        kernel_size, output_size, output_ratio, True, _random_samples, key
    )


@_drop_in
def fractional_max_pool3d_with_indices(
    input: jax.Array,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: jax.Array | None = None,
    *,
    key: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """As `torch.nn.functional.fractional_max_pool3d_with_indices`. It always gives indices."""
    return _Call("fractional_max_pool3d_with_indices", input, 3).fractional(
        kernel_size, output_size, output_ratio, True, _random_samples, key
    )

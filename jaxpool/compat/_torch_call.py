"""Translates PyTorch's pooling arguments, for any number of spatial axes."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

import jaxpool
from jaxpool._fractional import fractional_max_pool_from_samples
from jaxpool.compat._shared import listed, repeated


@dataclass(frozen=True)
class Call:
    """A call of the named function on `x`, whose last `rank` axes are pooled."""

    function: str
    x: jax.Array
    rank: int

    def __post_init__(self) -> None:
        if np.ndim(self.x) - self.rank not in (1, 2):
            raise self._refusal(
                f"input has shape {np.shape(self.x)}.",
                f"Pass (N, C, ...) or (C, ...), with {self.rank} spatial axes.",
            )

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-self.rank, 0))

    @property
    def _lengths(self) -> tuple[int, ...]:
        return self.x.shape[-self.rank :]

    def _refusal(self, cause: str, fix: str) -> ValueError:
        return ValueError(f"{self.function}: {cause}\n{fix}")

    def _each(self, name: str, value: Any) -> tuple[Any, ...]:
        return repeated(self.function, name, value, self.rank)

    def _strides(self, stride: Any, window: tuple[int, ...]) -> tuple[int, ...]:
        return window if stride is None or not listed(stride) else self._each("stride", stride)

    def _geometry(self, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> Any:
        window, pads = self._each("kernel_size", kernel_size), self._each("padding", padding)
        if any(isinstance(p, str) or 0 < k < 2 * p for k, p in zip(window, pads, strict=True)):
            raise self._refusal(
                f"padding {padding!r} is not within half of kernel_size {kernel_size!r}.",
                "Pass ints that are, or call jaxpool's own function, which takes any padding.",
            )
        return {
            "window": window,
            "stride": self._strides(stride, window),
            "padding": pads,
            "ceil_mode": ceil_mode,
            "axes": self._axes,
        }

    def _widened(self) -> tuple[jax.Array, Any]:
        """The input in at least float32, and the dtype to round the result to."""
        x = jnp.asarray(self.x)
        x = x if jnp.issubdtype(x.dtype, jnp.inexact) else x.astype(float)
        return x.astype(np.float32) if x.dtype.itemsize < 4 else x, x.dtype

    def max(
        self, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool, indices: bool
    ) -> Any:
        pool = jaxpool.max_pool_with_indices if indices else jaxpool.max_pool
        geometry = self._geometry(kernel_size, stride, padding, ceil)
        return pool(self.x, **geometry, dilation=self._each("dilation", dilation))

    def avg(
        self, kernel_size: Any, stride: Any, padding: Any, ceil: bool, padded: bool, divisor: Any
    ) -> jax.Array:
        geometry = self._geometry(kernel_size, stride, padding, ceil)
        if divisor is None:
            return jaxpool.avg_pool(self.x, **geometry, count_include_pad=padded)
        if divisor == 0:
            raise self._refusal("divisor_override is 0.", "Pass another int, or None.")
        x, dtype = self._widened()
        return (jaxpool.sum_pool(x, **geometry) / float(divisor)).astype(dtype)

    def lp(self, p: Any, kernel_size: Any, stride: Any, ceil: bool) -> jax.Array:
        geometry = self._geometry(kernel_size, stride, 0, ceil)
        x, dtype = self._widened()
        if not isinstance(p, Tracer):
            p = float(p)
            if p == 0:
                raise self._refusal("norm_type is 0.", "Pass another number, such as 2.")
            if math.isinf(p):
                pool = jaxpool.max_pool if p > 0 else jaxpool.min_pool
                return pool(x * jnp.sign(x), **geometry).astype(dtype)
        # PyTorch scales a mean by the full window, so a window that overhangs is scaled up.
        total = jaxpool.avg_pool(x**p, **geometry) * math.prod(geometry["window"])
        # A sum of 0 passes no gradient.
        return (jnp.where(total == 0, jax.lax.stop_gradient(total), total) ** (1 / p)).astype(dtype)

    def _output_size(self, output_size: Any) -> list[int]:
        sizes = zip(self._each("output_size", output_size), self._lengths, strict=True)
        return [length if size is None else size for size, length in sizes]

    def adaptive_avg(self, output_size: Any) -> jax.Array:
        return jaxpool.adaptive_avg_pool(self.x, self._output_size(output_size), axes=self._axes)

    def adaptive_max(self, output_size: Any, indices: bool) -> Any:
        pool = jaxpool.adaptive_max_pool_with_indices if indices else jaxpool.adaptive_max_pool
        return pool(self.x, self._output_size(output_size), axes=self._axes)

    def unpool(
        self, indices: jax.Array, kernel_size: Any, stride: Any, padding: Any, output_size: Any
    ) -> jax.Array:
        window = self._each("kernel_size", kernel_size)
        strides, pads = self._strides(stride, window), self._each("padding", padding)
        along = zip(self._lengths, window, strides, pads, strict=True)
        default = tuple((n - 1) * s + k - 2 * p for n, k, s, p in along)
        size = default if output_size is None else listed(output_size)
        size = size[2:] if len(size) == self.rank + 2 else size
        if len(size) != self.rank or any(
            abs(n - d) >= s for n, d, s in zip(size, default, strides, strict=True)
        ):
            raise self._refusal(
                f"output_size {output_size!r} can't have been pooled to {self._lengths}.",
                f"Pass {self.rank} or {self.rank + 2} lengths that end less than one stride from "
                f"{default}.",
            )
        return jaxpool.max_unpool(self.x, indices, size, axes=self._axes)

    def fractional(
        self, kernel_size: Any, size: Any, ratio: Any, indices: bool, samples: Any, key: Any
    ) -> Any:
        if size is None and ratio is None:
            raise self._refusal("output_size and output_ratio are both None.", "Pass one of them.")
        if (samples is None) == (key is None):
            raise self._refusal(
                "needs one source of randomness, since JAX has no global one.",
                "Pass either key=jax.random.key(seed) or _random_samples.",
            )
        if size is None:
            ratios = zip(self._lengths, self._each("output_ratio", ratio), strict=True)
            size = [int(length * fraction) for length, fraction in ratios]
        arguments = self.x, self._each("kernel_size", kernel_size), self._each("output_size", size)
        if samples is None:
            results = jaxpool.fractional_max_pool_with_indices(key, *arguments, axes=self._axes)
        else:
            results = fractional_max_pool_from_samples(
                self._samples(samples), *arguments, axes=self._axes
            )
        return results if indices else results[0]

    def _samples(self, samples: Any) -> jax.Array:
        planes = self.x.shape[: -self.rank]
        expected = (*(1, *planes)[-2:], self.rank)
        if np.shape(samples) != expected:
            raise self._refusal(
                f"_random_samples has shape {np.shape(samples)}.", f"Pass one of shape {expected}."
            )
        samples = jnp.reshape(samples, (*planes, self.rank))
        return samples[..., ::-1] if self.rank == 2 else samples  # in 2-D, the width's comes first

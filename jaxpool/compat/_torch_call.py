"""Translates PyTorch's pooling arguments, for any number of spatial axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

import jaxpool
from jaxpool._pools.fractional import fractional_max_pool_from_samples
from jaxpool._types import Pooled
from jaxpool.compat._shared import OutputSize, Sizes, as_floats, listed, repeated


def is_one(output_size: OutputSize) -> bool:
    """PyTorch averages to a size of 1 under any number of leading axes."""
    return all(size == 1 for size in listed(output_size))


@dataclass(frozen=True)
class Call:
    """A call of the named function on `x`, whose last `ndim` axes are pooled."""

    function: str
    x: jax.Array
    ndim: int
    any_batch: bool = False

    def __post_init__(self) -> None:
        leading = np.ndim(self.x) - self.ndim
        if leading not in (1, 2) and not (self.any_batch and leading >= 0):
            raise self._refusal(
                f"input has shape {np.shape(self.x)}.",
                f"Pass (N, C, ...) or (C, ...), with {self.ndim} spatial axes.",
            )

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-self.ndim, 0))

    @property
    def _lengths(self) -> tuple[int, ...]:
        return self.x.shape[-self.ndim :]

    def _refusal(self, cause: str, fix: str) -> ValueError:
        return ValueError(f"{self.function}: {cause}\n{fix}")

    def _each(self, name: str, value: object) -> tuple[Any, ...]:
        return repeated(self.function, name, value, self.ndim)

    def _strides(self, stride: Sizes | None, window: tuple[int, ...]) -> tuple[int, ...]:
        return window if stride is None or not listed(stride) else self._each("stride", stride)

    def _geometry(
        self, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, ceil_mode: bool
    ) -> dict[str, Any]:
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

    def _widened(self) -> tuple[jax.Array, np.dtype]:
        """The input in at least float32, and the dtype to round the result to."""
        x = as_floats(self.function, "input", self.x)
        return x.astype(np.float32) if x.dtype.itemsize < 4 else x, x.dtype

    def max(
        self,
        kernel_size: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        dilation: Sizes,
        ceil: bool,
        indices: bool,
    ) -> Pooled:
        pool = jaxpool.max_pool_with_indices if indices else jaxpool.max_pool
        geometry = self._geometry(kernel_size, stride, padding, ceil)
        return pool(self.x, **geometry, dilation=self._each("dilation", dilation))

    def avg(
        self,
        kernel_size: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        ceil: bool,
        padded: bool,
        divisor: int | None,
    ) -> jax.Array:
        geometry = self._geometry(kernel_size, stride, padding, ceil)
        if divisor is None:
            return jaxpool.avg_pool(self.x, **geometry, count_include_pad=padded)
        if divisor == 0:
            raise self._refusal("divisor_override is 0.", "Pass another int, or None.")
        x, dtype = self._widened()
        return (jaxpool.sum_pool(x, **geometry) / float(divisor)).astype(dtype)

    def lp(
        self, p: float | jax.Array, kernel_size: Sizes, stride: Sizes | None, ceil: bool
    ) -> jax.Array:
        geometry = self._geometry(kernel_size, stride, 0, ceil)
        x, dtype = self._widened()

        def extreme(pool: Callable[..., jax.Array]) -> jax.Array:
            return pool(x * jnp.sign(x), **geometry)

        def norm(x: jax.Array, p: float | jax.Array) -> jax.Array:
            # PyTorch scales a mean by the full window, so a window that overhangs is scaled up.
            total = jaxpool.avg_pool(x**p, **geometry) * math.prod(geometry["window"])
            # A sum of 0 passes no gradient.
            return jnp.where(total == 0, jax.lax.stop_gradient(total), total) ** (1 / p)

        if isinstance(p, Tracer):
            p = jnp.asarray(p).astype(x.dtype)
            finite = norm(jnp.where(jnp.isinf(p), 1, x), jnp.where(jnp.isinf(p), 1, p))
            infinite = jnp.where(p > 0, extreme(jaxpool.max_pool), extreme(jaxpool.min_pool))
            return jnp.where(jnp.isinf(p), infinite, finite).astype(dtype)
        p = float(p)
        if p == 0:
            raise self._refusal("norm_type is 0.", "Pass another number, such as 2.")
        if math.isinf(p):
            return extreme(jaxpool.max_pool if p > 0 else jaxpool.min_pool).astype(dtype)
        return norm(x, p).astype(dtype)

    def _adaptive(self, pool: Callable[..., Pooled], output_size: OutputSize) -> Pooled:
        sizes = self._each("output_size", output_size)
        none = [isinstance(size, int | np.integer) and size == 0 for size in sizes]
        results = pool(
            self.x,
            [1 if zero else size for size, zero in zip(sizes, none, strict=True)],
            axes=self._axes,
        )
        if not any(none):
            return results
        return jax.tree.map(
            lambda y: y[..., *(slice(0 if zero else None) for zero in none)], results
        )

    def adaptive_avg(self, output_size: OutputSize) -> jax.Array:
        return self._adaptive(jaxpool.adaptive_avg_pool, output_size)

    def adaptive_max(self, output_size: OutputSize, indices: bool) -> Pooled:
        pool = jaxpool.adaptive_max_pool_with_indices if indices else jaxpool.adaptive_max_pool
        return self._adaptive(pool, output_size)

    def unpool(
        self,
        indices: jax.Array,
        kernel_size: Sizes,
        stride: Sizes | None,
        padding: Sizes,
        output_size: OutputSize,
    ) -> jax.Array:
        window = self._each("kernel_size", kernel_size)
        strides, pads = self._strides(stride, window), self._each("padding", padding)
        along = zip(self._lengths, window, strides, pads, strict=True)
        default = tuple((n - 1) * s + k - 2 * p for n, k, s, p in along)
        size = default if output_size is None else listed(output_size)
        size = size[2:] if len(size) == self.ndim + 2 else size
        if len(size) != self.ndim or any(
            abs(n - d) >= s for n, d, s in zip(size, default, strides, strict=True)
        ):
            raise self._refusal(
                f"output_size {output_size!r} is not {self.ndim} lengths less than one stride from "
                f"{default}, which PyTorch requires.",
                "After a dilated pool, pass the window's extent as kernel_size: "
                "dilation * (kernel_size - 1) + 1.",
            )
        result = jaxpool.max_unpool(self.x, indices, size, axes=self._axes)
        if not isinstance(indices, Tracer) and np.size(indices):
            with jax.ensure_compile_time_eval():
                ends = jax.device_get((indices.min(), indices.max()))
            if stray := [int(end) for end in ends if not 0 <= int(end) < math.prod(size)]:
                raise self._refusal(
                    f"indices holds {stray[0]}, which is outside a result of lengths {size}.",
                    "Pass the pooled input's shape as output_size.",
                )
        return result

    def fractional(
        self,
        kernel_size: Sizes,
        size: Sizes | Sequence[int] | None,
        ratio: float | Sequence[float] | None,
        indices: bool,
        samples: Any,
        key: jax.Array | None,
    ) -> Pooled:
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
        if key is not None:
            results = jaxpool.fractional_max_pool_with_indices(key, *arguments, axes=self._axes)
        else:
            results = fractional_max_pool_from_samples(
                self._samples(samples), *arguments, axes=self._axes
            )
        return results if indices else results[0]

    def _samples(self, samples: Any) -> jax.Array:
        planes = self.x.shape[: -self.ndim]
        expected = (*(1, *planes)[-2:], self.ndim)
        if np.shape(samples) != expected:
            raise self._refusal(
                f"_random_samples has shape {np.shape(samples)}.", f"Pass one of shape {expected}."
            )
        samples = jnp.reshape(samples, (*planes, self.ndim))
        return samples[..., ::-1] if self.ndim == 2 else samples  # in 2-D, the width's comes first

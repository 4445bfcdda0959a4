"""Fills the padding, for the `pad_mode`s that make cells of it."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._geometry import Sliding, ceil_div
from jaxpool._kernels.base import pad, positions, replaced, section


def fill_padding(
    x: jax.Array, mask: jax.Array | None, geometry: Sliding, modes: Sequence[str]
) -> tuple[jax.Array, jax.Array | None, Sliding]:
    """The array and mask with their padding filled, and the same windows over them."""
    sweeps, padding = [], []
    for sweep, pair, mode in zip(geometry.windows, geometry.padding, modes, strict=True):
        if mode != "ignore":
            x = extend(x, sweep.axis, pair, mode)
            mask = None if mask is None else extend(mask, sweep.axis, pair, mode, zero=True)
            sweep, pair = dataclasses.replace(sweep, length=x.shape[sweep.axis], start=0), (0, 0)
        sweeps.append(sweep)
        padding.append(pair)
    return x, mask, Sliding(tuple(sweeps), tuple(padding))


def extend(
    x: jax.Array, axis: int, amounts: tuple[int, int], mode: str, zero: bool = False
) -> jax.Array:
    """As `numpy.pad` along one axis.

    `jnp.pad` traces one step for each repeat of the axis, and its concatenation gathers an axis
    that is sharded. Here the program has a fixed size, and joins the pieces with pads.
    """
    before, after = amounts
    length = x.shape[axis]
    if mode == "zeros":
        return pad(x, zero, {axis: amounts})
    total = before + length + after
    at = positions(x.ndim, axis, total)
    extended = pad(x, 0, {axis: amounts})
    for start, size in ((-before, before), (length, after)):
        if size != 0:
            copied = section(_copies(x, axis, mode, start, size), axis, -before - start, total, 0)
            extended = jnp.where(
                (at >= before + start) & (at < before + start + size), copied, extended
            )
    return extended


def _copies(x: jax.Array, axis: int, mode: str, start: int, size: int) -> jax.Array:
    """What lies at positions `[start, start + size)`, all on one side of the axis."""
    length = x.shape[axis]
    leading = start != length

    def end(front: bool, size: int, skip: int = 0) -> jax.Array:
        return section(x, axis, skip if front else length - skip - size, size, 0)

    if mode == "edge" or length == 1:
        return jnp.broadcast_to(end(leading, 1), replaced(x.shape, axis, size))
    skip = int(mode == "reflect")
    if jax.export.is_symbolic_dim(x.shape[axis]):
        return jnp.take(x, _sources(jnp.arange(size) + start, length, mode), axis, mode="clip")
    if size + skip <= length:
        return (
            end(not leading, size) if mode == "wrap" else lax.rev(end(leading, size, skip), [axis])
        )
    period = x
    if mode != "wrap":
        period = jnp.concatenate([x, lax.rev(end(True, length - 2 * skip, skip), [axis])], axis)
    phase = start % period.shape[axis]
    repeats = replaced((1,) * x.ndim, axis, ceil_div(phase + size, period.shape[axis]))
    return section(jnp.tile(period, repeats), axis, phase, size, 0)


def _sources(at: jax.Array, length: int, mode: str) -> jax.Array:
    """The cell that each position copies."""
    if mode == "wrap":
        return at % length
    mirror = 2 * length - (2 if mode == "reflect" else 1)
    at = at % jnp.maximum(mirror + (mode == "symmetric"), 1)
    return jnp.where(at < length, at, mirror - at)

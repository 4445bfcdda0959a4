"""Fills the padding, for the `pad_mode`s that make cells of it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._engine.arrays import pad, positions, replaced, resized, section
from jaxpool._engine.contracts import Target
from jaxpool._engine.geometry import ceil_div
from jaxpool._engine.staging import staged_linear
from jaxpool._engine.types import Shape


class Border(NamedTuple):
    axis: int
    amounts: tuple[int, int]
    mode: str


class Borders(tuple[Border, ...]):
    """The padding to fill, axis by axis."""

    def extended_shape(self, shape: Shape) -> Shape:
        return resized(shape, {axis: shape[axis] + sum(amounts) for axis, amounts, _ in self})

    def extend(self, x: jax.Array, constant: int = 0) -> jax.Array:
        """As `numpy.pad`, where "zeros" fills with `constant`."""
        for border in self:
            x = extend(x, *border, constant)
        return x

    def fill(self, target: Target, x: jax.Array) -> jax.Array:
        """As `extend`, in the way that is fastest on the target."""
        shape, y = x.shape, jax.ShapeDtypeStruct(self.extended_shape(x.shape), x.dtype)

        def fill(target: Target, _: None, x: jax.Array) -> jax.Array:
            return target.tuned(Filling, self).forward(x)

        def unfill(target: Target, _: None, cotangent: jax.Array) -> jax.Array:
            like_x = jnp.zeros_like(cotangent, shape=shape)
            return target.tuned(Filling, self).backward(like_x, cotangent)

        return staged_linear("fill_borders", fill, unfill, target, y, None, x)


@dataclass(frozen=True)
class Filling:
    """The two directions of `Borders.fill`, once the platform is known."""

    target: Target
    borders: Borders

    def forward(self, x: jax.Array) -> jax.Array:
        return self.borders.extend(x)

    def backward(self, x: jax.Array, cotangent: jax.Array) -> jax.Array:
        """The transpose of `forward`, for an array like x."""
        return jax.linear_transpose(self.borders.extend, x)(cotangent)[0]


def extend(
    x: jax.Array, axis: int, amounts: tuple[int, int], mode: str, constant: int = 0
) -> jax.Array:
    """As `numpy.pad` along one axis.

    `jnp.pad` traces one step for each repeat of the axis, and its concatenation gathers an axis
    that is sharded. Here the program has a fixed size, and joins the pieces with pads.
    """
    before, after = amounts
    length = x.shape[axis]
    if mode == "zeros":
        return pad(x, constant, {axis: amounts})
    total = before + length + after
    at = positions(x.ndim, axis, total)
    extended = pad(x, 0, {axis: amounts})
    for start, size in ((-before, before), (length, after)):
        if size != 0:
            copied = section(copies(x, axis, mode, start, size), axis, -before - start, total, 0)
            extended = jnp.where(
                (at >= before + start) & (at < before + start + size), copied, extended
            )
    return extended


def copies(x: jax.Array, axis: int, mode: str, start: int, size: int) -> jax.Array:
    """What lies at positions `[start, start + size)`, all on one side of the axis."""
    length = x.shape[axis]
    leading = start != length

    def end(front: bool, size: int, skip: int = 0) -> jax.Array:
        return section(x, axis, skip if front else length - skip - size, size, 0)

    if mode == "edge" or length == 1:
        return jnp.broadcast_to(end(leading, 1), replaced(x.shape, axis, size))
    skip = int(mode == "reflect")
    if jax.export.is_symbolic_dim(x.shape[axis]):
        return jnp.take(x, sources(jnp.arange(size) + start, length, mode), axis, mode="clip")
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


def sources(at: jax.Array, length: int, mode: str) -> jax.Array:
    """The cell that each position copies."""
    if mode == "edge":
        return at.clip(0, length - 1)
    if mode == "wrap":
        return at % length
    mirror = 2 * length - (2 if mode == "reflect" else 1)
    at = at % jnp.maximum(mirror + (mode == "symmetric"), 1)
    return jnp.where(at < length, at, mirror - at)

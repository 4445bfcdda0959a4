"""Fills the padding, for the `pad_mode`s that make cells of it."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._engine.staging import staged_linear
from jaxpool._geometry import Geometry, Shape, ceil_div
from jaxpool._kernels.arrays import pad, positions, replaced, section, sections
from jaxpool._kernels.fence import written_out
from jaxpool._planning.targets import Target

Border: TypeAlias = tuple[int, tuple[int, int], str]  # an axis, its padding and its mode


def fill_padding(
    geometry: Geometry,
    modes: Sequence[str],
    target: Target | None,
    x: jax.Array,
    *factors: jax.Array | None,
) -> tuple[Geometry, jax.Array, list[jax.Array | None]]:
    """The same windows, over x and its mask or weights with their padding filled.

    Where "zeros" fills x with 0, it fills those `factors` with 1.
    """
    sweeps, padding, borders = [], [], []
    for sweep, pair, mode in zip(geometry.sweeps, geometry.padding, modes, strict=True):
        if mode != "ignore":
            borders.append((sweep.axis, pair, mode))
            sweep, pair = (
                dataclasses.replace(sweep, length=sweep.length + sum(pair), start=0),
                (0, 0),
            )
        sweeps.append(sweep)
        padding.append(pair)
    filled = dataclasses.replace(geometry, windows=tuple(sweeps), padding=tuple(padding))

    def extended(constant: int, x: jax.Array) -> jax.Array:
        return functools.reduce(lambda x, b: extend(x, b[0], b[1], b[2], constant), borders, x)

    def in_pieces(target: Target) -> bool:
        static = all(isinstance(length, int) for length in shape)
        return target.one_cpu and static and 0 not in shape

    def fill(target: Target, _: None, x: jax.Array) -> jax.Array:
        return _write_pieces(x, borders, y.shape) if in_pieces(target) else extended(0, x)

    def unfill(target: Target, _: None, cotangent: jax.Array) -> jax.Array:
        x = jnp.zeros_like(cotangent, shape=shape)
        if not in_pieces(target):
            return jax.linear_transpose(partial(extended, 0), x)(cotangent)[0]
        cotangent, pieces = written_out(cotangent), partial(_pieces, borders)
        shares = {
            at: lax.slice(cotangent, at, np.add(at, piece.shape).tolist())
            for at, piece in jax.eval_shape(pieces, x).items()
        }
        return jax.linear_transpose(pieces, x)(shares)[0]

    shape, y = x.shape, jax.ShapeDtypeStruct(filled.input_shape(x.shape), x.dtype)
    x = staged_linear("fill_padding", fill, unfill, target, y, None, x)
    return filled, x, [f if f is None else extended(1, f) for f in factors]


def _pieces(borders: list[Border], x: jax.Array) -> dict[Shape, jax.Array]:
    """x and each border that is not zeros, by where it starts in the extended array."""
    befores = {axis: before for axis, (before, _), _ in borders}
    offsets = tuple(befores.get(axis, 0) for axis in range(x.ndim))
    pieces = {offsets: x}
    for number, (axis, (before, after), mode) in enumerate(borders):
        for start, size in ((-before, before), (x.shape[axis], after)):
            if size != 0 and mode != "zeros":
                piece, at = (
                    _copies(x, axis, mode, start, size),
                    replaced(offsets, axis, before + start),
                )
                for earlier in borders[:number]:  # for the corners
                    piece, at = extend(piece, *earlier), replaced(at, earlier[0], 0)
                pieces[at] = piece
    return pieces


def _write_pieces(x: jax.Array, borders: list[Border], shape: Shape) -> jax.Array:
    """As `extend` along each axis, in one copy. The axes from the last border's on make one row."""
    last = max(axis for axis, _, _ in borders)
    width = math.prod(shape[last + 1 :])
    y = jnp.zeros((*shape[:last], shape[last] * width), x.dtype)
    for at, piece in _pieces(borders, x).items():
        rows = piece.reshape(*piece.shape[:last], -1)
        y = lax.dynamic_update_slice(y, rows, (*at[:last], at[last] * width))
    return y.reshape(shape)


def padded(
    geometry: Geometry, x: jax.Array, mask: jax.Array | None
) -> tuple[jax.Array, jax.Array | None]:
    """The input of `geometry.inside()`, and which of its cells are present, unless all are."""
    if mask is None and not all(sweep.inside for sweep in geometry.sweeps):
        mask = jnp.ones(geometry.input_shape((1,) * x.ndim), bool)
    return jax.tree.map(lambda x: sections(x, geometry.spans, 0), (x, mask))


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

"""Fills borders piece by piece. XLA:CPU would evaluate every pad and select for every element."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.pinning import written_out
from jaxpool._arrays.slicing import replaced
from jaxpool._geometry import Shape
from jaxpool._windows.borders import Borders, copies, extend


def fill_in_pieces(borders: Borders, x: jax.Array) -> jax.Array:
    """As `borders.extend`, in one copy. The axes from the last border's on make one row."""
    shape, last = borders.extended_shape(x.shape), max(border.axis for border in borders)
    width = math.prod(shape[last + 1 :])
    y = jnp.zeros((*shape[:last], shape[last] * width), x.dtype)
    for at, piece in _pieces(borders, x).items():
        rows = piece.reshape(*piece.shape[:last], -1)
        if x.dtype.itemsize < 4:  # XLA:CPU copies whole rows, but fuses narrow elements one by one
            y, rows = written_out(y), written_out(rows)
        y = lax.dynamic_update_slice(y, rows, (*at[:last], at[last] * width))
    return y.reshape(shape)


def unfill_in_pieces(borders: Borders, x: jax.Array, cotangent: jax.Array) -> jax.Array:
    """The transpose of `fill_in_pieces`."""
    cotangent, pieces = written_out(cotangent), partial(_pieces, borders)
    cut = {
        at: lax.slice(cotangent, at, np.add(at, piece.shape).tolist())
        for at, piece in jax.eval_shape(pieces, x).items()
    }
    return jax.linear_transpose(pieces, x)(cut)[0]


def _pieces(borders: Borders, x: jax.Array) -> dict[Shape, jax.Array]:
    """x and each border that is not zeros, by where it starts in the extended array."""
    befores = {axis: before for axis, (before, _), _ in borders}
    offsets = tuple(befores.get(axis, 0) for axis in range(x.ndim))
    pieces = {offsets: x}
    for number, (axis, (before, after), mode) in enumerate(borders):
        for start, size in ((-before, before), (x.shape[axis], after)):
            if size != 0 and mode != "zeros":
                piece = copies(x, axis, mode, start, size)
                at = replaced(offsets, axis, before + start)
                for earlier in borders[:number]:  # for the corners
                    piece, at = extend(piece, *earlier), replaced(at, earlier[0], 0)
                pieces[at] = piece
    return pieces

"""Ranks the cells of any windows that kernels can visit in one pass."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._arrays.slicing import read_tap
from jaxpool._geometry import Shape
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.slices import Slices
from jaxpool._passes import routing
from jaxpool._planning.choices import sorts_by_network
from jaxpool._planning.plan import FIRST, INPUT, Builder, Plan, Read
from jaxpool._planning.target import Target
from jaxpool._ranking.base import Ranking, Ranks
from jaxpool._ranking.bisection import by_bisection
from jaxpool._ranking.keys import from_ranked_keys, key_limits, to_keys
from jaxpool._ranking.network import by_network
from jaxpool._types import PyTree


@dataclass(frozen=True)
class OnePass(Ranking):
    """A sorting network for a few taps, and bisection for more.

    Attributes:
        target: The target.
        kernels: Together they visit each tap once, in scan order.
        lay_out: Turns `(x, fill)` into what they read, with `fill` where a tap has no cell.
        complete: Whether every tap has a cell.
    """

    target: Target
    kernels: tuple[Kernel, ...]
    lay_out: Callable[[jax.Array, PyTree], jax.Array] = lambda x, fill: x
    complete: bool = True

    def values(self, x: jax.Array, mask: jax.Array | None, ranks: Ranks) -> list[jax.Array]:
        _, absent = key_limits(x.dtype)
        keys = self.target.fence(self.lay_out(to_keys(x, mask), absent))
        step = self._plan(keys.shape).passes[0]
        slices = [kernel for kernel in self.kernels if isinstance(kernel, Slices)]
        if slices and sorts_by_network(self.target, step.tap_count):
            taps = [read_tap(keys, tap, 0) for kernel in slices for tap in kernel.each_tap()]
            return from_ranked_keys(by_network(taps, [0, *ranks.by_window]), x.dtype)
        least, *found = by_bisection(self.kernels, keys, ranks.by_window, step.shape)
        return from_ranked_keys([least, *self.target.fence(found)], x.dtype)

    def find(
        self, x: jax.Array, mask: jax.Array | None, ranks: Ranks
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        values = self.values(x, mask, ranks)
        return values, self.holders(x, mask, values)

    def holders(
        self, x: jax.Array, mask: jax.Array | None, values: list[jax.Array]
    ) -> list[jax.Array]:
        """The tap number of the first cell that holds each value."""
        values = self.target.fence(values)
        if mask is None and not self.complete:
            axes = [d.axis for d in self.kernels[0].dimensions]
            mask = jnp.ones([n if axis in axes else 1 for axis, n in enumerate(x.shape)], bool)
        cells = self.target.fence(jax.tree.map(lambda x: self.lay_out(x, 0), (x, mask)))
        plan = self._plan(cells[0].shape)
        sources = [(visit, cells) for visit in plan.visits(1)]

        def holds(cell: tuple[jax.Array, jax.Array | None], sought: jax.Array) -> jax.Array:
            value, present = cell
            equal = (value == sought) | (value != value)
            return equal if present is None else equal & present

        return [routing.first_tap(plan.passes[0], sources, holds, y) for y in values]

    def route(self, taps: list[jax.Array], cotangents: list[jax.Array], shape: Shape) -> jax.Array:
        x, lay_out = jnp.zeros_like(cotangents[0], shape=shape), lambda x: self.lay_out(x, 0)
        plan = self._plan(jax.eval_shape(lay_out, x).shape)
        each = (
            routing.route(plan, self.target, [tap], cotangent)
            for tap, cotangent in zip(taps, cotangents, strict=True)
        )
        return jax.linear_transpose(lay_out, x)(functools.reduce(lax.add, each))[0]

    def _plan(self, shape: Shape) -> Plan:
        builder = Builder(shape, FIRST)
        builder.add(*(Read(kernel, INPUT) for kernel in self.kernels))
        return builder.plan()

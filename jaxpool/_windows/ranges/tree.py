"""The kernels for ranges, which read each as a few nodes from each level of a tree."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._engine.arrays import section, select, take_along
from jaxpool._engine.by_id import ById
from jaxpool._engine.geometry import Sweep
from jaxpool._engine.plan import Combine, Fold, Spread, or_filler
from jaxpool._engine.types import Number, PyTree, Shape, T
from jaxpool._windows.kernels import AlongOneAxis, Slices

BRANCH_BITS = 2
BRANCHES = 2**BRANCH_BITS  # the children of a node
_PER_END = BRANCHES - 1  # the most nodes that one end of a range takes from a level
NODES_PER_LEVEL = 2 * _PER_END


@dataclass(frozen=True)
class UpperLevels(AlongOneAxis):
    """The parents of the nodes in several levels of a tree, which are laid end to end.

    Attributes:
        dimension: The axis. Its windows are the nodes of every level but the first.
        levels: How many nodes each level has.
    """

    levels: Shape

    @property
    def tap_count(self) -> int:
        return BRANCHES

    @property
    def may_be_empty(self) -> bool:
        return False

    def fold(self, work: Fold[T]) -> T:
        return self._slices.fold(work._replace(cells=self._children(work.cells)))

    def spread(self, work: Spread[T]) -> T:
        def in_levels(x: jax.Array) -> jax.Array:
            pieces = jnp.split(x, np.cumsum(self._with_parents[:-2]), axis)
            pieces = (section(x, axis, 0, n, 0) for x, n in zip(pieces, self.levels, strict=False))
            return section(jnp.concatenate(list(pieces), axis), axis, 0, self.dimension.length, 0)

        axis = self.dimension.axis
        found = self._slices.spread(work._replace(cells=self._children(work.cells)))
        return jax.tree.map(in_levels, found)

    @property
    def _with_parents(self) -> list[int]:
        """How many nodes of each level have a parent. Up to three at its end don't."""
        return [BRANCHES * (nodes // BRANCHES) for nodes in self.levels]

    @property
    def _slices(self) -> Slices:
        axis, count = self.dimension.axis, self.dimension.count
        return Slices((Sweep(axis, BRANCHES * count, count, BRANCHES, BRANCHES, 1, 0),))

    def _children(self, cells: PyTree) -> PyTree:
        axis, origins = self.dimension.axis, np.cumsum([0, *self.levels]).tolist()
        spans = list(zip(origins, self._with_parents[:-1], strict=False))
        return jax.tree.map(
            lambda x: jnp.concatenate([section(x, axis, *span, 0) for span in spans], axis), cells
        )


class _Node(NamedTuple):
    """One node for each range: its tap number, its position, and whether the range takes it."""

    tap: jax.Array
    position: jax.Array
    taken: jax.Array


@dataclass(frozen=True)
class Tree(AlongOneAxis):
    """Ranges along one axis, over the levels of a tree that are laid end to end along it.

    Node `i` of level `l` stands for cells `[i * BRANCHES**l, (i + 1) * BRANCHES**l)`. A range takes
    the nodes that lie within it and whose parents don't. In scan order, those climb the levels from
    its start, and come down again to its stop.

    Attributes:
        dimension: The axis, whose length is that of all the levels.
        levels: How many nodes each level has.
        starts: Where each range starts, in cells of the axis.
        stops: Where each stops, likewise.
        by_id: The scatter for the backward pass.
        nodes_at_once: How many of each range's nodes share one scatter: all, or a divisor of
            `NODES_PER_LEVEL`.
    """

    levels: Shape
    starts: jax.Array
    stops: jax.Array
    by_id: ById
    nodes_at_once: int

    @property
    def tap_count(self) -> int:
        return NODES_PER_LEVEL * len(self.levels)

    def fold(self, work: Fold[T]) -> T:
        term, combine, identity, cells, per_window, filler = work

        def of_node(level: jax.Array, place: int) -> T:
            node = self._node(level, place)
            terms = term(node.tap, self._read(cells, node, filler), per_window)
            return jax.tree.map(functools.partial(select, node.taken), terms, identity)

        def of_level(level: jax.Array) -> T:
            return functools.reduce(combine, (of_node(level, j) for j in range(NODES_PER_LEVEL)))

        return self._loop(of_level, 1, combine, identity)

    def spread(self, work: Spread[T]) -> T:
        term, per_window, cells, filler = work
        axis, length = self.dimension.axis, self.dimension.length

        def of_node(number: jax.Array) -> tuple[jax.Array, T]:
            node = self._node(*divmod(number, NODES_PER_LEVEL))
            terms = term(node.tap, self._read(cells, node, filler), per_window)
            return select(node.taken, node.position, length), terms

        def of_step(step: jax.Array) -> T:
            numbers = step * self.nodes_at_once + lax.iota(np.int32, self.nodes_at_once)
            each = jax.vmap(of_node, out_axes=axis)(numbers)
            at, terms = jax.tree.map(lambda x: lax.collapse(x, axis, axis + 2), each)
            return jax.tree.map(lambda x: self.by_id.add_up(x, at, axis, length), terms)

        if self.nodes_at_once == self.tap_count:
            return of_step(jnp.zeros((), np.int32))
        steps = NODES_PER_LEVEL // self.nodes_at_once
        return self._loop(of_step, steps, functools.partial(jax.tree.map, lax.add), 0)

    def _loop(
        self,
        of_step: Callable[[jax.Array], T],
        steps_per_level: int,
        combine: Combine[T],
        identity: PyTree,
    ) -> T:
        """Combines the results of all steps. A level whose nodes no range could hold is skipped."""

        def step(total: T, number: jax.Array) -> tuple[T, None]:
            def unused() -> jax.Array:
                longest = jnp.max(self.stops - self.starts)
                return longest >> (BRANCH_BITS * (number // steps_per_level)) == 0

            def add() -> T:
                return combine(total, of_step(number))

            return self.by_id.target.shortcut(unused, lambda: total, add), None

        types = jax.eval_shape(of_step, np.int32(0))
        start = jax.tree.map(
            lambda like, value: jnp.full_like(self.starts, value, like.dtype, like.shape),
            types,
            jax.tree.broadcast(identity, types),
        )
        return lax.scan(step, start, lax.iota(np.int32, steps_per_level * len(self.levels)))[0]

    def _node(self, level: jax.Array, place: Number) -> _Node:
        """One of the nodes that each range may take from a level: first those at its start."""
        shift, at_stop = BRANCH_BITS * level, place >= _PER_END
        first, stop = -(-self.starts >> shift), self.stops >> shift
        parent = (first + _PER_END) & -BRANCHES  # where the first whole parent starts
        offset = jnp.asarray(place % _PER_END, np.int32)
        at = jnp.where(at_stop, jnp.maximum(stop & -BRANCHES, parent), first) + offset
        taken = at < jnp.where(at_stop, stop, jnp.minimum(parent, stop))
        turn = jnp.where(at_stop, 2 * len(self.levels) - 1 - level, level)
        origin = jnp.asarray(np.cumsum([0, *self.levels]), np.int32)[level]
        return _Node((turn * _PER_END + offset).astype(self.tap_dtype), origin + at, taken)

    def _read(self, cells: PyTree, node: _Node, filler: PyTree) -> PyTree:
        held = jax.tree.map(lambda x: take_along(x, node.position, self.dimension.axis), cells)
        return or_filler(node.taken, held, filler)

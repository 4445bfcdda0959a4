"""One reduction's work, in the form that a target may rewrite."""

from dataclasses import dataclass

import jax

from jaxpool._geometry import Shape
from jaxpool._planning.plan import Algebra, Plan
from jaxpool._planning.target import Target
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows


@dataclass(frozen=True)
class Problem:
    """All arrays have the input's rank or are scalars, and broadcast on the unpooled axes.

    Attributes:
        windows: The windows.
        algebra: How their cells combine.
        cells: Arrays with a value for each cell. The first is the input.
        mask: Which cells are present, unless all are.
        neutral: A value for the cells that acts just as an absent cell does, if there is one.
        per_window: Arrays with a value for each window.
        parameters: Arrays that don't vary along the pooled axes.
        heavy: Whether solving it takes scratch of dozens of times the input.
        backward: Whether the results are gradients of the cells, by the names of their fields.
            The first array of `per_window` is then the cotangent.
    """

    windows: Windows
    algebra: Algebra
    cells: PyTree
    mask: jax.Array | None = None
    neutral: PyTree = None
    per_window: PyTree = None
    parameters: PyTree = None
    heavy: bool = False
    backward: bool = False

    @property
    def input(self) -> jax.Array:
        return jax.tree.leaves(self.cells)[0]

    @property
    def shape(self) -> Shape:
        return self.input.shape

    def plan(self, target: Target) -> Plan:
        return self.windows.plan(self.shape, self.algebra, target)

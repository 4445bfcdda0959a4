"""One reduction's work, in the form that a target may rewrite."""

from dataclasses import dataclass, field

import jax

from jaxpool._geometry import Shape
from jaxpool._planning.plan import Algebra, Plan
from jaxpool._planning.target import Target
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Problem:
    """All arrays have as many axes as the input or are scalars, and broadcast on unpooled axes.

    Attributes:
        windows: The windows.
        algebra: How their cells combine.
        cells: Arrays with a value for each cell. The first is the input.
        mask: Which cells are present, unless all are.
        neutral: A value for the cells that acts just as an absent cell does, if there is one.
        per_window: Arrays with a value for each window.
        parameter: The statistic's own, which doesn't vary along the pooled axes.
        derivative_in: If this is part of a derivative, the inputs that it is taken in: the names of
            fields of `cells`, or "parameter".
        cotangent: The windows', if the results are the gradients of `cells`, by those names.
    """

    windows: Windows
    algebra: Algebra = field(metadata={"static": True})
    cells: PyTree
    mask: jax.Array | None = None
    neutral: PyTree = None
    per_window: PyTree = None
    parameter: PyTree = None
    derivative_in: frozenset[str] = field(default=frozenset(), metadata={"static": True})
    cotangent: jax.Array | None = None

    @property
    def input(self) -> jax.Array:
        return jax.tree.leaves(self.cells)[0]

    @property
    def shape(self) -> Shape:
        return self.input.shape

    def plan(self, target: Target) -> Plan:
        return self.windows.plan(self.shape, self.algebra, target)

"""The public values that may stand in place of a sliding `window`."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from jaxpool._types import Listed


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bins:
    """A given number of windows that cover each pooled axis, as in adaptive pooling.

    Bin `i` of `size` over `n` cells is `[floor(i * n / size), ceil((i + 1) * n / size))`, as in
    PyTorch. By default the pooled axes are the `len(size)` axes before the last.

    Attributes:
        size: The number of bins along each pooled axis, or None to keep an axis's length. A single
            value needs `axes`. It can't be traced.
        lengths: For a padded batch, the true lengths of each row of axis 0: shape `(B,)`, or
            `(B, len(axes))`. Each row gets the bins that it would get alone. They may be traced.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> frames = jnp.array([[1.0, 3.0, 0.0], [2.0, 2.0, 8.0]])
        >>> print(jp.median_pool(frames, jp.Bins(1, lengths=jnp.array([2, 3])), axes=1))
        [[2.]
         [2.]]
    """

    size: Any = field(metadata={"static": True})
    lengths: Listed | None = None

    def __post_init__(self) -> None:
        size = self.size.tolist() if isinstance(self.size, np.ndarray) else self.size
        object.__setattr__(self, "size", tuple(size) if isinstance(size, list) else size)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Segments:
    """Windows that each cell names by an id, such as the graph that a node belongs to.

    The result has one axis of length `count` in place of the pooled axes, where the first of them
    was. By default the pooled axis is 0.

    Attributes:
        ids: Each cell's segment, in any order. Ids outside `[0, count)` are dropped. They may be
            traced. Give them one axis for each pooled axis, in the order of `axes`. Or give them
            x's rank, and let them broadcast along the other axes: each example or channel can then
            have segments of its own.
        count: How many segments there are. It can't be traced, but may be symbolic.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.std_pool(jnp.array([1.0, 3.0, 5.0]), jp.Segments([0, 0, 1], 2)))
        [1. 0.]
    """

    ids: Listed
    count: Any = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Ranges:
    """Windows along one axis that each have their own ends, such as the last 30 days.

    Window `i` is the cells from `starts[i]` up to, but not including, `stops[i]`. What lies outside
    the axis is left out, so a negative number doesn't count from the end. Windows may be empty,
    overlap, and come in any order. The pool needs `axes`, to name the axis.

    Attributes:
        starts: One int for all the windows, or a 1-D array with one for each. Or an array of x's
            rank that broadcasts along the other axes, which gives each example ranges of its own.
            They may be traced.
        stops: Likewise.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.array([1, 2, 4, 8])
        >>> print(jp.sum_pool(x, jp.Ranges(0, jnp.arange(1, 5)), axes=0))  # an expanding window
        [ 1  3  7 15]
    """

    starts: Listed
    stops: Listed

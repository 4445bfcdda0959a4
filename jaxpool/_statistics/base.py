"""What a statistic must say."""

import abc
from typing import ClassVar, NamedTuple

import jax
import numpy as np

from jaxpool._dtypes import mean_dtype, widened
from jaxpool._reductions.mergeable import Cells, Mergeable, Summary
from jaxpool._reductions.pooling import Pooling
from jaxpool._types import Array, PyTree


class Result(NamedTuple):
    """`defined` is False for a window that has cells, and still gives `empty`."""

    values: jax.Array
    defined: Array | bool | None = None
    indices: jax.Array | None = None


class Statistic(abc.ABC):
    """A frozen value, which is part of the compiled program's key."""

    # Whether it picks cells. If not, absent cells hold 0 in all its arrays.
    picks_cells: ClassVar[bool] = False
    gives_indices: ClassVar[bool] = False
    # Whether no two reads of x have to agree. Otherwise x, y and the parameter are pinned.
    reads_once: ClassVar[bool] = False
    linear: ClassVar[bool] = False  # in x
    signed_weights: ClassVar[bool] = False  # whether they may be negative

    @property
    def leading_shape(self) -> tuple[int, ...]:
        """The axes that it puts in front of the result."""
        return ()

    def result_dtype(self, cells: Cells) -> np.dtype:
        return mean_dtype(cells.x.dtype)

    def default_empty(self, dtype: np.dtype) -> float:
        """What `reduce` gives for a window with no cell."""
        return 0

    @abc.abstractmethod
    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        """Each window's value, which will be rounded to `dtype`.

        `parameter` is the statistic's own traced argument, such as lp's `p`.
        """


class MergedStatistic(Statistic, Mergeable[Summary]):
    """A statistic that follows from summaries of a window's parts."""

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        cells = jax.tree.map(lambda x: x.astype(widened(dtype)), cells)
        return Result(*pooling.merge(self, cells, parameter))

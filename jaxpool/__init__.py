"""Exact, fast and differentiable pooling for JAX, in any number of dimensions."""

from jaxpool._adaptive import (
    adaptive_avg_pool,
    adaptive_max_pool,
    adaptive_max_pool_with_indices,
    global_avg_pool,
    global_max_pool,
)
from jaxpool._fold import fold_pool
from jaxpool._fractional import fractional_max_pool, fractional_max_pool_with_indices
from jaxpool._sliding import (
    avg_pool,
    lp_pool,
    max_pool,
    max_pool_with_indices,
    min_pool,
    output_shape,
    sum_pool,
)
from jaxpool._unpool import max_unpool

__all__ = [
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "adaptive_max_pool_with_indices",
    "avg_pool",
    "fold_pool",
    "fractional_max_pool",
    "fractional_max_pool_with_indices",
    "global_avg_pool",
    "global_max_pool",
    "lp_pool",
    "max_pool",
    "max_pool_with_indices",
    "max_unpool",
    "min_pool",
    "output_shape",
    "sum_pool",
]

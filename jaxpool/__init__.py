"""Exact, fast and differentiable pooling for JAX, in any number of dimensions."""

from jaxpool._kinds import Bins, Ranges, Segments
from jaxpool._pools.adaptive import (
    adaptive_avg_pool,
    adaptive_max_pool,
    adaptive_max_pool_with_indices,
    global_avg_pool,
    global_max_pool,
)
from jaxpool._pools.blur import blur_pool
from jaxpool._pools.classic import avg_pool, lp_pool, max_pool, min_pool, sum_pool
from jaxpool._pools.fold import fold_pool, windows
from jaxpool._pools.fractional import fractional_max_pool, fractional_max_pool_with_indices
from jaxpool._pools.indices import max_pool_with_indices, min_pool_with_indices
from jaxpool._pools.moments import corr_pool, cov_pool, std_pool, var_pool
from jaxpool._pools.portable import portable
from jaxpool._pools.quantiles import median_pool, quantile_pool
from jaxpool._pools.regions import pyramid_roi_align, roi_align, roi_max_pool
from jaxpool._pools.segments import (
    segment_avg_pool,
    segment_max_pool,
    segment_softmax,
    segment_sum_pool,
)
from jaxpool._pools.shapes import output_lengths, output_shape
from jaxpool._pools.smooth import gem_pool, logsumexp_pool, softmax_pool
from jaxpool._pools.unpool import max_unpool, unpool

__version__ = "0.4.0"

__all__ = [
    "Bins",
    "Ranges",
    "Segments",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "adaptive_max_pool_with_indices",
    "avg_pool",
    "blur_pool",
    "corr_pool",
    "cov_pool",
    "fold_pool",
    "fractional_max_pool",
    "fractional_max_pool_with_indices",
    "gem_pool",
    "global_avg_pool",
    "global_max_pool",
    "logsumexp_pool",
    "lp_pool",
    "max_pool",
    "max_pool_with_indices",
    "max_unpool",
    "median_pool",
    "min_pool",
    "min_pool_with_indices",
    "output_lengths",
    "output_shape",
    "portable",
    "pyramid_roi_align",
    "quantile_pool",
    "roi_align",
    "roi_max_pool",
    "segment_avg_pool",
    "segment_max_pool",
    "segment_softmax",
    "segment_sum_pool",
    "softmax_pool",
    "std_pool",
    "sum_pool",
    "unpool",
    "var_pool",
    "windows",
]

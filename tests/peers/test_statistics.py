"""Window statistics against SciPy, pandas, NumPy and timm's formulas, on a photo and on prices."""

import numpy as np
import pandas
import pytest
import skimage.data
import torch
from scipy import ndimage
from torch.nn import functional as F

import jaxpool as jp
from tests.helpers import assert_close
from tests.peers.with_torch import assert_matches

PHOTO = skimage.data.camera()[100:230, 200:310]
RNG = np.random.default_rng(0)
PRICES = (10_000 + RNG.standard_normal(3000).cumsum()).astype(np.float32)
PRICES[RNG.random(3000) < 0.1] = np.nan


@pytest.mark.parametrize("radius", [1, 3, 8])
def test_scipy_over_a_disk(radius):
    disk = np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius
    options = {
        "stride": 1,
        "padding": "same",
        "pad_mode": "symmetric",
        "axes": (0, 1),
        "footprint": disk,
    }
    for ours, theirs in (
        (jp.max_pool, ndimage.maximum_filter),
        (jp.median_pool, ndimage.median_filter),
    ):
        assert_close(ours(PHOTO, disk.shape, **options), theirs(PHOTO, footprint=disk), 0)


@pytest.mark.parametrize("window", [20, 251])
@pytest.mark.parametrize("name", ["var", "std", "median", "sum"])
def test_pandas(name, window):
    options = {"where": ~np.isnan(PRICES), "min_count": 15, "empty": np.nan}
    options |= {"ddof": 1} if name in ("var", "std") else {}
    found = getattr(jp, f"{name}_pool")(
        PRICES, window, stride=1, padding="causal", axes=0, **options
    )
    assert_close(found, getattr(pandas.Series(PRICES).rolling(window, min_periods=15), name)())


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
@pytest.mark.parametrize(("window", "q"), [(6, 0.5), (26, 0.6), (101, 0.07)])
def test_numpy(method, window, q):
    cells = np.lib.stride_tricks.sliding_window_view(PHOTO, window, 1).astype(np.float64)
    found = jp.quantile_pool(PHOTO, window, q, stride=1, axes=1, method=method)
    assert_close(found, np.quantile(cells, q, -1, method=method))


def test_gem_and_blur_as_vision_models_write_them():
    x = PHOTO[None, None].astype(np.float32) / 255 - 0.1

    def gem(x):
        return F.avg_pool2d(x.clamp(min=1e-6).pow(3), 4).pow(1 / 3)

    def blur(x):
        row = torch.tensor([1.0, 4, 6, 4, 1]) / 16
        return F.conv2d(F.pad(x, [2] * 4, "reflect"), torch.outer(row, row)[None, None], stride=2)

    assert_matches(RNG, lambda x: jp.gem_pool(x, 4, axes=(2, 3)), gem, x)
    assert_matches(RNG, lambda x: jp.blur_pool(x, 5, axes=(2, 3)), blur, x)

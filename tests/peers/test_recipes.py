"""The manual's pages whose code needs other libraries, and its recipes against those libraries."""

import warnings
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import jaxpool as jp
from tests import test_docs
from tests.helpers import assert_close, train

with warnings.catch_warnings(action="ignore"):  # it uses parts of torch that are deprecated
    from torch_geometric import utils

RNG = np.random.default_rng(0)
X = np.where(RNG.random(60) < 0.2, np.nan, RNG.integers(-4, 5, 60)).astype(np.float32)
IDS = RNG.choice([0, 1, 2, 4], 60)  # 3 has no row
IDS[:8], X[:8] = [5, 5, 5, 6, 6, 7, 7, 7], [2, 2, 2, np.nan, np.nan, 1, np.nan, 3]
GROUPS, SERIES = jp.Segments(IDS, 8), pd.Series(X)
BY_ID = SERIES.groupby(IDS)


@pytest.mark.parametrize("page", ["converters.md", "porting.md"])
def test_a_page(page):
    test_docs.test_the_examples_run_and_their_assertions_hold(page)


@pytest.fixture(scope="module")
def recipes():
    """What the page defines, once its examples have run."""
    return SimpleNamespace(**test_docs.run("recipes.md", test_docs.PAGES["recipes.md"]))


def test_attentive_statistics_in_float16(recipes):
    frames = jnp.resize(jnp.array([1, 5], "float16"), (1, 66_000, 1))
    found = recipes.mean_and_deviation(frames, jnp.array([66_000]), jnp.zeros_like(frames))
    assert (found.dtype, found.tolist()) == (np.float16, [[3, 2]])

    def loss(frames, scores):
        return recipes.mean_and_deviation(frames, jnp.array([3]), scores).sum()

    arrays = np.float16([[1, 500, 2], [0, 12, 0]])[:, None, :, None]
    found, expected = (jax.grad(loss, (0, 1))(*arrays.astype(t)) for t in ("float16", "float32"))
    assert_close(found, expected, 2e-3)


def test_the_recipes_for_each_row(recipes):
    x, gaps = jnp.asarray(X), SERIES - BY_ID.transform("mean")
    assert_close(recipes.anomalies(x, GROUPS), gaps)
    assert_close(recipes.z_scores(x, GROUPS), gaps / BY_ID.transform("std"))
    bounds = (BY_ID.transform("quantile", q) for q in (0.1, 0.9))
    assert_close(recipes.winsorised(x, GROUPS, 0.1), SERIES.clip(*bounds))
    assert_close(recipes.rank(x, jnp.asarray(IDS)), BY_ID.rank())


def test_a_missing_value_spoils_no_gradient_of_the_z_scores(recipes):
    first = jax.grad(lambda x: recipes.z_scores(x, jp.Segments([0, 0, 0, 0, 1], 2))[0])
    assert_close(first(jnp.array([1, 2, 4, np.nan, 7])), [0.187, -0.281, 0.094, 0, 0], 1e-3)


def test_the_recipes_for_each_group(recipes):
    x, every = jnp.asarray(X), range(8)
    assert_close(recipes.count(x, GROUPS), BY_ID.count().reindex(every, fill_value=0))
    assert_close(recipes.skew(x, GROUPS), BY_ID.skew().reindex(every))


def test_the_rolling_recipes(recipes):
    x = jnp.asarray(X)
    assert_close(recipes.rolling_rank(x, 5), SERIES.rolling(5, 1).rank(method="max"))
    decaying = SERIES.ewm(alpha=0.4)
    found = recipes.exponentially_weighted(x, 0.4, 40)
    assert_close(found, [decaying.mean(), decaying.std(bias=True)], 1e-4)
    dense = recipes.rolling_median_by_ticker(x, GROUPS, 3)
    assert_close(
        dense[IDS, BY_ID.cumcount().to_numpy()], BY_ID.transform(lambda s: s.rolling(3, 1).median())
    )
    runs = np.cumsum(np.diff(IDS, prepend=-1) != 0)
    expected = SERIES.fillna(0).groupby(runs).transform(lambda s: s.rolling(2, 1).mean())
    assert_close(recipes.recent_mean(np.nan_to_num(X), IDS), expected)


def test_a_beta_with_gaps(recipes):
    market = np.random.default_rng(1).standard_normal(60).astype(np.float32)
    returns = np.where(np.isnan(X), np.nan, 2 * market)
    market[20] = np.nan
    enough = pd.Series(returns + market).rolling(10, 0).count() >= 6
    found = recipes.rolling_beta(returns[:, None], market, 10, min_count=6)
    assert_close(found[:, 0], np.where(enough, 2, np.nan))


def test_the_most_common_label(recipes):
    labels = np.random.default_rng(1).integers(150, 154, (12, 9))
    blocks = labels.reshape(4, 3, 3, 3).transpose(0, 2, 1, 3).reshape(4, 3, 9)
    assert_close(recipes.most_common(labels, 3), stats.mode(blocks, -1).mode)


def test_stitching_is_pytorchs_fold(recipes):
    patches, options = X[:54].reshape(2, 3, 9), {"stride": 2, "padding": 1}

    def folded(patches):
        columns = torch.tensor(patches).reshape(1, 6, 9).mT
        return torch.nn.functional.fold(columns, (4, 5), 3, **options)[0, 0].numpy()

    expected = folded(patches) / folded(np.ones_like(patches))
    assert_close(recipes.stitch(patches, (4, 5), 3, **options), expected)


def test_attention_weights_and_dense_batches_are_pytorch_geometrics():
    x, ids = np.stack([X, np.nan_to_num(X)], 1), np.sort(IDS)
    tensors = torch.tensor(x), torch.tensor(ids)
    assert_close(jp.segment_softmax(x, ids, 8), utils.softmax(*tensors))
    elements, present = jp.windows(x, jp.Segments(ids, 8))
    dense, real = utils.to_dense_batch(*tensors)
    assert_close(elements.mT, dense)
    assert_close(present[:, 0], real)


def test_a_pointnet_layer_is_the_one_that_gathers_each_pair(recipes):
    rng = np.random.default_rng(0)
    points, features = rng.uniform(-1, 1, (2, 80, 3)).astype(np.float32)
    points[70:] = features[70:] = np.nan
    is_point, centres = np.arange(80) < 70, np.vstack([points[:20], np.float32([[9, 9, 9]])])
    params = dict(
        zip(("features", "offsets"), rng.standard_normal((2, 3, 5), np.float32), strict=True)
    )
    params["bias"] = np.ones((1, 5), np.float32)

    def by_pairs(params):
        offsets = points[None, :70] - centres[:, None]
        each = features[None, :70] @ params["features"] + offsets @ params["offsets"]
        inside = (offsets**2).sum(-1, keepdims=True) <= 0.25
        return jnp.where(inside, jax.nn.relu(each + params["bias"][None]), 0).max(1)

    cloud = points, features, is_point, centres
    with jax.numpy_rank_promotion("allow"):
        found = train(lambda params: recipes.set_abstraction(params, *cloud), params)
    jax.tree.map(assert_close, found, train(by_pairs, params))


def test_packed_sequences_are_pooled_as_they_would_be_alone(recipes):
    ids = np.array([[-1, -1, 0, 0, 0, 2, -1], [1, 1, 0, -1, 2, 2, 2], [-1] * 7])
    tokens = np.random.default_rng(0).standard_normal((3, 7, 2), np.float32)
    tokens[ids < 0], query = np.nan, np.float32([2, -1])
    attentive, gradient = train(partial(recipes.attentive_embeddings, tokens, ids, 3), query)
    means, lasts = (
        recipes.embeddings(pool, tokens, ids, 3) for pool in (jp.avg_pool, jp.last_pool)
    )
    assert np.isfinite(gradient).all()
    for at in np.ndindex(3, 3):
        own = tokens[at[0], ids[at[0]] == at[1]]
        own = own if len(own) else np.zeros((1, 2))
        expected = own.mean(0), own[-1], np.average(own, 0, np.exp(own @ query))
        assert_close([means[at], lasts[at], attentive[at]], expected)


@pytest.mark.parametrize("pool", [jp.avg_pool, jp.max_pool, jp.std_pool, jp.first_pool])
def test_a_pool_token_by_token_is_the_causal_pool(recipes, pool):
    tokens = np.repeat(X.reshape(20, 3, 1), 2, -1)
    tokens[:6, 0] = np.nan  # padding on the left, besides the gaps
    is_real = ~np.isnan(tokens[..., :1])

    def by_token(tokens):
        state = recipes.initial_state(tokens[0], 4)
        return jax.lax.scan(partial(recipes.causal_step, pool), state, (tokens, is_real))[1]

    whole = partial(pool, window=4, stride=1, padding="causal", axes=0, where=is_real, empty=0)
    jax.tree.map(assert_close, train(by_token, tokens), train(whole, tokens))


def test_bars_are_pandas_ohlc(recipes):
    seconds = np.cumsum(np.random.default_rng(0).choice([0, 5, 20, 200], 60))
    expected = pd.Series(X, pd.to_datetime(seconds, unit="s")).resample("min").ohlc()
    assert_close(recipes.bars(X, seconds // 60 - seconds[0] // 60, len(expected)), expected)


@pytest.mark.parametrize("span", [pd.DateOffset(months=1), pd.offsets.BDay(5)])
def test_calendar_windows_over_gaps_repeats_and_a_change_of_clocks(recipes, span):
    hours = np.cumsum(np.random.default_rng(0).choice([0, 7, 30, 100], 60))
    times = pd.Timestamp("2024-01-28", tz="America/New_York") + pd.to_timedelta(hours, "h")
    dates = [pd.Timestamp(time.date()) for time in times]
    expected = [
        np.nansum([X[j] for j in range(i + 1) if dates[j] > dates[i] - span]) for i in range(60)
    ]
    times, x = pd.Series(times.append(times)), np.concatenate([X, 2 * X])  # two tickers
    ranges = recipes.calendar_ranges(times, span, groups=np.repeat(["b", "a"], 60))
    found = jp.sum_pool(x, ranges, axes=0, where=~np.isnan(x))
    assert_close(found, np.outer([1, 2], expected).ravel())
    with pytest.raises(ValueError, match="times decrease"):
        recipes.calendar_ranges(times, span)

"""Pools over boxes and segments against the oracle."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests import oracle
from tests.helpers import (
    BOXES,
    assert_close,
    ints,
    pick,
    random_layout,
    random_mask,
    random_weights,
    randomly,
    tied,
    train,
)
from tests.test_statistics import differences


def random_regions(rng, special=False):
    """x, boxes that are tiny, reversed and outside too, and the other arguments."""
    rank, batched = pick(rng, 1, 2, 2, 3), pick(rng, False, True)
    shape, axes = random_layout(rng, ints(rng, 1, (30, 12, 5)[rank - 1], rank))
    lengths, count = np.array([shape[axis] for axis in axes]), rng.integers(1, 6)
    # Quarters and an odd offset, so that no point lands on an edge, where rounding would decide.
    starts = rng.integers(-12, 4 * lengths + 8, (count, rank)) / 4 + 1 / 64
    sides = rng.integers(-4, 4 * lengths + 8, (count, rank)) / 4 + 1 / 1024
    scale = pick(rng, 1, 0.5, [2.0**-axis for axis in range(rank)])
    boxes = np.hstack([starts / scale, (starts + sides) / scale]).astype(np.float32)
    options = {"size": ints(rng, 1, 4, rank), "scale": scale, "axes": [a + batched for a in axes]}
    images = rng.integers(-1, 3, count) if batched else None
    x = tied(rng, (2, *shape) if batched else shape, special)
    return x, boxes, options | {"batch_indices": images}, np.hstack([starts, starts + sides]), axes


def image_of(x, options, number):
    """The part of x that a box reads, or None."""
    images = options["batch_indices"]
    return x if images is None else x[images[number]] if 0 <= images[number] < len(x) else None


@randomly
def test_roi_align(target, rng):
    x, boxes, options, cells, axes = random_regions(rng)
    sampling = {"samples": pick(rng, None, 1, 2, 5), "aligned": pick(rng, False, True)}
    pool = partial(jp.roi_align, boxes=boxes, **options, **sampling)
    cotangent, tangent = tied(rng, jax.eval_shape(pool, x).shape), tied(rng, x.shape)

    def expected(x):
        y, front = np.zeros(cotangent.shape), range(len(axes))
        for number, box in enumerate(cells):
            if (image := image_of(x, options, number)) is not None:
                pooled = oracle.roi_align(
                    np.moveaxis(image, axes, front), box, options["size"], **sampling
                )
                y[number] = np.moveaxis(pooled, front, axes)
        return y

    y, gradient = train(pool, x, cotangent)
    assert_close(y, expected(x), 1e-4)
    assert_close(np.vdot(gradient, tangent), np.vdot(expected(tangent), cotangent), 1e-2)


@randomly
def test_roi_max_pool(target, rng):
    x, boxes, options, cells, axes = random_regions(rng, special=True)
    pool = partial(jp.roi_max_pool, boxes=boxes, **options)
    cotangent = tied(rng, jax.eval_shape(pool, x).shape)
    y, gradient = np.zeros(cotangent.shape), np.zeros(x.shape)
    for number, box in enumerate(cells):
        if (image := image_of(x, options, number)) is not None:
            windows = oracle.roi_bins([image.shape[axis] for axis in axes], box, options["size"])
            y[number], _, share = oracle.pool(
                "max", image, windows, axes, cotangent[number], empty=0
            )
            image_of(gradient, options, number)[...] += share
    found = jax.jit(lambda x: (pool(x), *train(pool, x, cotangent)))(x)
    jax.tree.map(partial(assert_close, tolerance=0), found, (y, y, gradient))


@pytest.mark.parametrize(("samples", "aligned"), [(2, True), (None, False)])
def test_roi_align_differentiates_in_the_boxes(target, samples, aligned):
    rng = np.random.default_rng(0)
    x, cotangent = tied(rng, (5, 6, 2)), tied(rng, (3, 2, 3, 2))
    boxes = BOXES + np.float32(0.013)

    def ours(boxes):
        return (jp.roi_align(x, boxes, (2, 3), samples=samples, aligned=aligned) * cotangent).sum()

    def theirs(boxes):
        return np.vdot(
            [oracle.roi_align(x, box, (2, 3), samples, aligned) for box in boxes], cotangent
        )

    for found in jax.jit(lambda boxes: (jax.grad(ours)(boxes), jax.jacfwd(ours)(boxes)))(boxes):
        assert_close(found, differences(theirs, boxes.astype(np.float64)), 1e-3)


@pytest.mark.parametrize("samples", [1, None])
def test_second_derivatives_in_the_boxes(samples):
    with jax.enable_x64():
        x, box = np.random.default_rng(0).random((5, 6, 1)), BOXES[0].astype(np.float64) + 0.013
        slope = jax.jit(
            jax.grad(lambda box: (jp.roi_align(x, box[None], (2, 2), samples=samples) ** 2).sum())
        )
        found = jax.jit(jax.grad(lambda box: slope(box)[0]))(box)
        assert_close(found, differences(lambda box: slope(box)[0], box), 1e-4)


@pytest.mark.parametrize("samples", [1, None])
def test_a_pyramid_reads_each_box_from_its_level(target, samples):
    rng = np.random.default_rng(0)
    xs, scales = [tied(rng, (2, n, n + 1, 3)) for n in (9, 5, 2)], (1, 0.5, (0.25, 0.2))
    boxes, levels = np.vstack([BOXES, 2 * BOXES]), np.array([2, 0, 1, -1, 1, 3])
    options = {"size": (2, 3), "batch_indices": np.arange(6) % 2, "samples": samples}

    def pyramid(inputs):
        return jp.pyramid_roi_align(*inputs, levels=levels, scales=scales, **options)

    def one_by_one(inputs):
        each = (
            jp.roi_align(x, inputs[1], scale=s, **options)
            for x, s in zip(inputs[0], scales, strict=True)
        )
        return sum(jnp.where((levels == n)[:, None, None, None], y, 0) for n, y in enumerate(each))

    jax.tree.map(
        partial(assert_close, tolerance=1e-4),
        *(train(f, (xs, boxes)) for f in (pyramid, one_by_one)),
    )


@pytest.mark.parametrize(
    "pool", [jp.roi_align, partial(jp.roi_align, samples=None), jp.roi_max_pool]
)
def test_wild_boxes(pool):
    x = np.ones((6, 6, 1), np.float32)
    x[0] = np.nan
    boxes = np.array(
        [[np.nan, 0, 4, 4], [0, 0, np.inf, 4], [1e30] * 4, [3, 0, 1e30, 1e30], [3, 1, 5, 4]],
        np.float32,
    )
    y, gradients = train(lambda inputs: pool(*inputs, (2, 2)), (x, boxes))
    assert not np.any(y[:3])
    assert_close(y[4], np.ones((2, 2, 1)))
    assert all(np.isfinite(array).all() for array in (y, *gradients))
    assert pool(x, boxes[:0], (2, 2)).shape == (0, 2, 2, 1)


def test_small_boxes():
    pool = partial(jp.roi_align, np.arange(8.0, dtype=np.float32), size=1, axes=0)
    assert pool([[2.0, 2.25]]).item() == 1.625
    assert pool([[2.0, 2.25]], aligned=False).item() == 2.5
    assert pool([[2.0, 2.0]], samples=None).item() == 0


def test_coordinates_do_not_take_a_narrow_dtype():
    x, box = (
        jnp.asarray(np.arange(1024) % 7, jnp.bfloat16),
        np.array([[1000.3, 1003.1]], np.float32),
    )
    expected = jp.roi_align(x.astype(np.float32), box, 3, axes=0).astype(x.dtype)
    assert jp.roi_align(x, box, 3, axes=0).tolist() == expected.tolist()


def test_bin_edges_are_exact():
    y = jp.roi_max_pool(np.arange(60), [[0, 56]], 7, axes=0)
    assert y.tolist() == [[-(-57 * i // 7) - 1 for i in range(1, 8)]]


@randomly
def test_segments(target, rng):
    op, count = pick(rng, "max", "max", "sum", "avg"), int(rng.integers(1, 7))
    shape, axes = random_layout(rng, ints(rng, 1, 12, pick(rng, 1, 1, 2)))
    x, options = tied(rng, shape, special=op == "max"), {"empty": pick(rng, None, 5.0)}
    ids = rng.integers(-2, count + 1, [shape[axis] for axis in axes]).astype(
        pick(rng, "int8", "int64")
    )
    if rng.random() < 0.5:
        options["where"], x = random_mask(rng, x)
    if op != "max" and rng.random() < 0.5:
        options["weights"] = random_weights(rng, x, options.get("where"))
    pool = partial(getattr(jp, f"segment_{op}_pool"), count=count, axes=axes, **options)
    y, gradient = jax.jit(lambda x, ids: train(partial(pool, ids=ids), x))(x, ids)

    # A segment is a global pool under a mask.
    ids = np.moveaxis(ids.reshape(*ids.shape, *[1] * (x.ndim - ids.ndim)), range(ids.ndim), axes)
    mask, windows = options.pop("where", True), oracle.adaptive(shape, 1, axes)
    each = [
        oracle.pool(op, x, windows, axes, where=mask & (ids == n), **options) for n in range(count)
    ]
    assert_close(y, np.stack([pooled.values.squeeze(axes) for pooled in each], min(axes)))
    assert_close(gradient, sum(pooled.gradient for pooled in each))


def test_an_id_past_int32_is_dropped():
    assert jp.segment_sum_pool(np.ones(2, np.int32), np.array([2**32, 0]), 1).tolist() == [1]


def test_new_boxes_ids_and_lengths_compile_nothing():
    x = np.ones((2, 6, 6, 1), np.float32)

    def calls(n):
        rows = np.array([n, 1, 0])
        return (
            jp.roi_align(x, BOXES * n, (2, 2), batch_indices=rows, samples=None, scale=1 / n),
            jp.roi_max_pool(x, BOXES * n, (2, 2), batch_indices=rows),
            jp.segment_avg_pool(x, rows[:2], 2),
            jp.adaptive_avg_pool(x, 2, axes=1, lengths=rows[:2]),
            jp.output_lengths(rows, 2),
        )

    calls(1)
    with jax.no_tracing():
        assert calls(2)[-1].tolist() == [1, 0, 0]

"""`compat.torch` against `torch.nn.functional`, which must also agree on what to refuse."""

import inspect

import jax
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from jaxpool.compat import torch as compat
from tests.helpers import assert_close, ints, pick, randomly, tied
from tests.peers.with_torch import assert_matches


def random_input(rng, ranks=(1, 2, 3)):
    rank = pick(rng, *ranks)
    return rank, tied(rng, (*ints(rng, 1, 3, pick(rng, 1, 2, 2)), *ints(rng, 3, 30 // rank, rank)))


def at_least(rng, x, rank, length):
    return tied(rng, (*x.shape[:-rank], *(max(n, length) for n in x.shape[-rank:])))


def sizes(rng, low, high, rank):
    """An argument in any of its spellings."""
    each = ints(rng, low, high, rank)
    return pick(rng, each[0], each, list(each))


def compare(rng, name, x, *args, **kwargs):
    """Passes the same arguments to both, as each one's kind of array."""

    def theirs(x):
        convert = lambda a: torch.tensor(a) if isinstance(a, np.ndarray) else a  # noqa: E731
        return getattr(F, name)(
            x, *map(convert, args), **{k: convert(v) for k, v in kwargs.items()}
        )

    def ours(x):
        return getattr(compat, name)(x, *args, **kwargs)

    try:
        theirs(torch.tensor(x))
    except (RuntimeError, ValueError):
        with pytest.raises(ValueError):
            ours(x)
    else:
        assert_matches(rng, ours, theirs, x, 1e-4)


def random_geometry(rng, rank):
    stride = pick(rng, None, sizes(rng, 1, 3, rank), sizes(rng, 1, 3, rank))
    geometry = {"kernel_size": sizes(rng, 2, 4, rank), "ceil_mode": pick(rng, False, True)}
    return geometry if stride is None else geometry | {"stride": stride}


@randomly
def test_max_pool(rng):
    rank, x = random_input(rng)
    options = {
        "padding": sizes(rng, 0, pick(rng, 1, 1, 2), rank),
        "dilation": sizes(rng, 1, pick(rng, 1, 2), rank),
        "return_indices": pick(rng, False, True),
    }
    compare(rng, f"max_pool{rank}d", x, **random_geometry(rng, rank), **options)


@randomly
def test_avg_pool(rng):
    rank, x = random_input(rng)
    options = {"padding": sizes(rng, 0, pick(rng, 1, 1, 2), rank)}
    options |= pick(rng, {}, {"count_include_pad": False})
    options |= pick(rng, {}, {}, {"divisor_override": -3}) if rank > 1 else {}
    geometry = random_geometry(rng, rank)
    if rank == 3:  # where PyTorch refuses a kernel that fits only with its padding
        x = at_least(rng, x, rank, 4)
    compare(rng, f"avg_pool{rank}d", x, **geometry, **options)


@randomly
def test_lp_pool(rng):
    rank, x = random_input(rng)
    x, p = at_least(rng, x, rank, 4), pick(rng, 1, 2, 3, 1.5, -2)
    x = np.abs(x) + 1 if p in (1.5, -2) else np.where(x == 0, 0.37, x)
    geometry = random_geometry(rng, rank)
    window = np.broadcast_to(geometry["kernel_size"], rank).tolist()
    geometry["kernel_size"] = window[0] if rank == 1 else window
    compare(rng, f"lp_pool{rank}d", x + rng.random(x.shape, np.float32) / 9, p, **geometry)


@randomly
def test_adaptive(rng):
    rank, x = random_input(rng)
    size = sizes(rng, 1, 12, rank)
    if rank > 1 and not isinstance(size, int):
        size = (pick(rng, None, size[0]), *size[1:])
    compare(rng, f"adaptive_avg_pool{rank}d", x, size)
    compare(rng, f"adaptive_max_pool{rank}d", x, size, return_indices=pick(rng, False, True))


@randomly
def test_max_unpool(rng):
    rank, x = random_input(rng)
    geometry = {"kernel_size": sizes(rng, 2, 3, rank), "padding": sizes(rng, 0, 1, rank)}
    pool = getattr(F, f"max_pool{rank}d")
    values, indices = (a.numpy() for a in pool(torch.tensor(x), **geometry, return_indices=True))
    size = pick(rng, x.shape[-rank:], x.shape if x.ndim == rank + 2 else list(x.shape[1:]))
    compare(rng, f"max_unpool{rank}d", values, indices, **geometry, output_size=size)


@pytest.mark.parametrize("size", [None, (5,), (6,), (7,), (1, 1, 1, 5)])
def test_max_unpool_sizes(size):
    values, indices = np.ones((1, 1, 2), np.float32), np.array([[[1, 3]]])
    compare(np.random.default_rng(0), "max_unpool1d", values, indices, 3, 2, output_size=size)


@randomly
def test_fractional(rng):
    rank, x = random_input(rng, (2, 3))
    if rank == 3:  # where PyTorch refuses windows that only just fit
        x = at_least(rng, x, rank, 4)
    samples = rng.random((*(1, *x.shape[:-rank])[-2:], rank), np.float32)
    window = sizes(rng, 1, 2, rank)
    target = pick(rng, {"output_size": ints(rng, 1, 2, rank)}, {"output_ratio": (0.6,) * rank})
    options = {"_random_samples": samples, "return_indices": pick(rng, False, True)}
    compare(rng, f"fractional_max_pool{rank}d", x, window, **target, **options)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("max_pool2d", ((3,), (2,), (1,), (1,))),
        ("max_pool3d", ([2], [])),
        ("avg_pool2d", ((3,), (), (1,), True, False, 5)),
        ("avg_pool1d", ((3,), (2,), (1,), True, False)),
        ("max_pool2d", (2, 2, 2)),
        ("max_pool2d", ((2, 2, 2),)),
        ("avg_pool2d", (2, 2, 0, False, True, 0)),
        ("max_pool1d", (99,)),
        ("max_pool1d_with_indices", (3, 2)),
        ("adaptive_max_pool2d_with_indices", (3,)),
        ("max_pool3d_with_indices", (2,)),
        ("lp_pool2d", (float("inf"), 2)),
        ("lp_pool2d", (float("-inf"), 2)),
    ],
)
def test_positional_arguments(name, args):
    rng = np.random.default_rng(0)
    compare(rng, name, tied(rng, (2, 2, *[7] * int(name.removesuffix("_with_indices")[-2]))), *args)


@pytest.mark.parametrize(
    ("name", "shape", "size"),
    [
        ("adaptive_avg_pool2d", (4, 5), 1),
        ("adaptive_avg_pool2d", (4, 5), 2),
        ("adaptive_avg_pool2d", (2, 1, 2, 4, 5), (1, 1)),
        ("adaptive_avg_pool3d", (3, 4, 5), 1),
        ("adaptive_max_pool2d", (4, 5), 1),
    ],
)
def test_adaptive_ranks(name, shape, size):
    rng = np.random.default_rng(0)
    compare(rng, name, tied(rng, shape), size)


@pytest.mark.parametrize("name", ["adaptive_avg_pool2d", "adaptive_max_pool2d"])
@pytest.mark.parametrize("size", [0, (0, 2)])
def test_an_output_size_of_zero(name, size):
    x = np.ones((2, 4, 4), np.float32)
    assert getattr(compat, name)(x, size).shape == getattr(F, name)(torch.tensor(x), size).shape


def test_no_pool_is_left_out():
    assert compat.__all__ == [name for name in dir(F) if "pool" in name and name[0] != "_"]


@pytest.mark.parametrize("name", compat.__all__)
def test_argument_names_and_defaults(name):
    """Many of PyTorch's functions have no signature, so its own table of them stands in."""
    table = torch.overrides.get_testing_overrides()
    with_indices = getattr(F, f"{name}_with_indices", None)
    theirs = with_indices or getattr(F, name)
    if not inspect.isfunction(theirs):
        theirs = table[theirs]
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(f).parameters.values() if p.name != "key"]
        for f in (getattr(compat, name), theirs)
    )
    assert ours == theirs


def test_the_deliberate_differences():
    x = np.array([[np.nan, 1, np.nan]], np.float32)
    assert F.max_pool1d(torch.tensor(x), 3, return_indices=True)[1].item() == 2
    assert compat.max_pool1d(x, 3, return_indices=True)[1].item() == 0

    def round_trip(library, x):
        return library.max_unpool1d(*library.max_pool1d(x, 2, 1, return_indices=True), 2, 1).sum()

    x = torch.tensor([[1.0, 9, 2]], requires_grad=True)
    assert_close(torch.autograd.grad(round_trip(F, x), x)[0], [[0, 2, 0]])
    assert_close(jax.grad(lambda x: round_trip(compat, x))(x.detach().numpy()), [[0, 1, 0]])

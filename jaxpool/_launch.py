"""Runs a pool as one cached compiled program, on any kind of mesh."""

import math
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from jaxpool._errors import BadValueError


@partial(jax.jit, static_argnums=(0, 1), static_argnames=("halos", "dropped"))
def launch(
    body: Callable[..., Any],
    options: tuple[Hashable, ...],
    x: jax.Array,
    *operands: Any,
    halos: bool = False,
    dropped: tuple[int, ...] = (),
) -> Any:
    """Compiles and runs `body(*options, x, *operands)`, whose results are sharded as `x` is.

    Args:
        body: A module-level function, so that its compiled program is found again.
        options: Its static arguments.
        x: The pooled array.
        *operands: Its other traced arguments.
        halos: Whether the pool promises never to gather. If so, a result that can't be sharded
            as `x` is gets refused; if not, its uneven axes are replicated.
        dropped: Axes of length 1 to take out of the result.
    """
    run: Any = partial(body, *options)
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves((x, operands)))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is not None:
        # Explicit axes refuse to slice or pad a sharded axis, which the compiler does well.
        automatic = partial(jax.sharding.auto_axes, run, axes=mesh.explicit_axes)
        replicated = NamedSharding(mesh, PartitionSpec())
        results = jax.eval_shape(automatic(out_sharding=replicated), x, *operands)
        like_x = jax.tree.map(lambda y: _sharding_like(x, y.shape, mesh, halos), results)
        run = automatic(out_sharding=like_x)
    y: Any = run(x, *operands)
    return jnp.squeeze(y, dropped) if dropped else y


def _sharding_like(x: jax.Array, shape: tuple[int, ...], mesh: Any, halos: bool) -> NamedSharding:
    spec = []
    for axis, (names, length) in enumerate(zip(jax.typeof(x).sharding.spec, shape, strict=False)):
        listed = (names,) if isinstance(names, str) else names or ()
        shards = math.prod(mesh.shape[name] for name in listed)
        even = length % shards == 0
        if halos and not even:
            raise BadValueError(
                f"axis {axis} of x, shape {x.shape}, is sharded {shards} ways over {names!r}, but "
                f"its {length} outputs can't be sharded evenly.\nChoose padding that makes them a "
                f"multiple of {shards}, or reshard x so that this axis is whole."
            )
        spec.append(names if even else None)
    return NamedSharding(mesh, PartitionSpec(*spec))

"""The jit boundary: runs a pool as one cached compiled program, on any kind of mesh."""

import abc
import functools
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxpool._dtypes import needs_x64
from jaxpool._errors import BadValueError
from jaxpool._planning.target import Target
from jaxpool._planning.targets import SLICES
from jaxpool._run.platforms import chosen
from jaxpool._types import PyTree


class Layout(NamedTuple):
    """How the axes of a pool's results follow from those of x, which say how to shard them.

    Attributes:
        sources: The axis of x that each axis of a result stands for, or None. By default, its own.
        halos: Whether the pool promises never to gather. If so, a result that can't be sharded as x
            is gets refused; if not, its uneven axes are replicated.
    """

    sources: tuple[int | None, ...] | None = None
    halos: bool = False


class Converter(Target, abc.ABC):
    """A target that takes each call whole, to write it in another format."""

    @abc.abstractmethod
    def convert(
        self, name: str, body: Callable[..., PyTree], options: tuple[Hashable, ...], *arrays: PyTree
    ) -> PyTree:
        """Stands in for `body(*options, a target, *arrays)`."""


def launch(
    name: str,
    body: Callable[..., PyTree],
    options: tuple[Hashable, ...],
    layout: Layout,
    x: PyTree,
    *operands: PyTree,
) -> PyTree:
    """Compiles and runs `body(*options, target, x, *operands)`.

    Args:
        name: The public function, which is what jaxprs and profiles show.
        body: A module-level function, so that its compiled program is found again.
        options: Its static arguments.
        layout: How to shard its results.
        x: The pooled array.
        *operands: Its other traced arguments.
    """
    with jax.disable_jit(False):  # there is none of the user's code in it to debug
        return call(_program(name, body), options, layout, x, *operands)


def call(
    program: Callable[..., PyTree],
    options: tuple[Hashable, ...],
    layout: Layout,
    x: PyTree,
    *operands: PyTree,
) -> PyTree:
    """Runs what `on_any_mesh` returned."""
    if not isinstance(jax.tree.leaves(x)[0], Tracer):
        operands = jax.tree.map(_on_device, operands)
    # Without `jit`, a staged operation would be compiled anew for every call.
    target = SLICES if jax.config.jax_disable_jit else chosen.value  # type: ignore
    return program(options, layout, target, x, *operands)


def _on_device(value: ArrayLike) -> PyTree:
    """Moves a number explicitly, which `jax.transfer_guard` allows."""
    return value if isinstance(value, jax.Array) or np.ndim(value) else jax.device_put(value)


def on_any_mesh(name: str, body: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`body`, with its results sharded as its layout says, or else handed to a converter."""

    def program(
        options: tuple[Hashable, ...],
        layout: Layout,
        target: Target,
        x: PyTree,
        *operands: PyTree,
    ) -> PyTree:
        if isinstance(target, Converter):
            return target.convert(name, body, options, x, *operands)

        def run(x: PyTree, *operands: PyTree) -> PyTree:
            with jax.enable_x64(needs_x64(x)):
                return body(*options, target, x, *operands)

        meshes = (jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves((x, operands)))
        mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
        if mesh is None:
            return run(x, *operands)
        # Explicit axes refuse to slice or pad a sharded axis, which the compiler does well.
        automatic = functools.partial(jax.sharding.auto_axes, run, axes=mesh.explicit_axes)
        replicated = NamedSharding(mesh, PartitionSpec())
        results = jax.eval_shape(automatic(out_sharding=replicated), x, *operands)
        first = jax.tree.leaves(x)[0]
        like_x = jax.tree.map(lambda y: _sharding_like(first, y.shape, mesh, layout), results)
        return automatic(out_sharding=like_x)(x, *operands)

    program.__name__ = program.__qualname__ = name
    return program


@functools.cache
def _program(name: str, body: Callable[..., PyTree]) -> Callable[..., PyTree]:
    return jax.jit(on_any_mesh(name, body), static_argnums=(0, 1, 2))


def _sharding_like(
    x: jax.Array, shape: tuple[int, ...], mesh: jax.sharding.AbstractMesh, layout: Layout
) -> NamedSharding:
    given, spec = jax.typeof(x).sharding.spec, []
    for axis, length in zip(layout.sources or range(x.ndim), shape, strict=False):
        names = None if axis is None else given[axis]
        listed = (names,) if isinstance(names, str) else names or ()
        shards = math.prod(mesh.shape[name] for name in listed)
        even = length % shards == 0
        if layout.halos and not even and length > 1:
            raise BadValueError(
                f"axis {axis} of shape {x.shape} is sharded {shards} ways over {names!r}, but "
                f"its {length} outputs can't be sharded evenly.\nChoose padding that makes them a "
                f"multiple of {shards}, or reshard x so that this axis is whole."
            )
        spec.append(names if even else None)
    return NamedSharding(mesh, PartitionSpec(*spec))

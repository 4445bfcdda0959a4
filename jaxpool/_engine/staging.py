"""Staged operations: functions of a target, which are traced only once the platform is known.

One is a single equation in a jaxpr. So transformations never walk through its taps, and no program
is traced for a platform that it doesn't run on. For a portable target it is traced on the spot.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import jet
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxpool._dtypes import is_float
from jaxpool._planning.targets import ACCELERATOR, CPU, SLICES, Target
from jaxpool._types import PyTree

T = TypeVar("T")
Flat = Callable[..., Sequence[jax.Array]]  # (target, *arrays) -> arrays


@dataclass(frozen=True, eq=False, repr=False)
class _Operation:
    """`function` is linear in its last `linear` operands, and `transpose` takes the others too."""

    name: str
    function: Flat
    target: Target | None
    results: tuple[jax.ShapeDtypeStruct, ...]
    linear: int = 0
    transpose: Flat | None = None

    def __repr__(self) -> str:
        return self.name


def staged(
    name: str,
    function: Callable[..., PyTree],
    target: Target | None,
    results: PyTree,
    *operands: PyTree,
) -> PyTree:
    """Runs `function(target, *operands)`, where a target of None is chosen by the platform.

    `operands` are pytrees. `results` is a pytree of anything with the results' shapes and dtypes.
    """
    if target is not None and target.portable:
        return function(target, *operands)
    leaves, structure = jax.tree.flatten(operands)
    operation = _Operation(name, _flat(function, structure), target, _specs(results))
    return jax.tree.unflatten(jax.tree.structure(results), _bind(operation, leaves))


def staged_linear(
    name: str,
    function: Callable[[Target, PyTree, PyTree], PyTree] | None,
    transpose: Callable[[Target, PyTree, PyTree], PyTree] | None,
    target: Target | None,
    results: PyTree,
    constants: PyTree,
    x: PyTree,
) -> PyTree:
    """As `staged`, for a `function(target, constants, x)` that is linear in x.

    `transpose(target, constants, cotangent)` is its backward pass. Either may be None, and JAX then
    derives it from the other.
    """
    function = function or transposed(transpose, results)
    if target is not None and target.portable:
        return function(target, constants, x)
    transpose = transpose or transposed(function, x)
    leaves, structure = jax.tree.flatten((constants, x))
    operation = _Operation(
        name,
        _flat(function, structure),
        target,
        _specs(results),
        len(jax.tree.leaves(x)),
        _flat(transpose, jax.tree.structure((constants, results))),
    )
    return jax.tree.unflatten(jax.tree.structure(results), _bind(operation, leaves))


def varying_together(arrays: T) -> T:
    """Under `shard_map`, marks each array as varying wherever any does, as its cotangent will."""

    def varying(x: jax.Array) -> frozenset[str]:
        return jax.typeof(x).manual_axis_type.varying

    axes = frozenset().union(*map(varying, jax.tree.leaves(arrays)))

    def cast(x: jax.Array) -> jax.Array:
        missing = tuple(sorted(axes - varying(x)))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, arrays) if axes else arrays


def _specs(arrays: PyTree) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(arrays))


def _flat(function: Callable[..., PyTree], structure: Any) -> Flat:
    return lambda target, *arrays: jax.tree.leaves(function(target, *structure.unflatten(arrays)))


def transposed(function: Any, argument: PyTree) -> Callable[[Target, PyTree, PyTree], PyTree]:
    """The transpose of a linear function whose argument is shaped like this one."""
    specs, structure = _specs(argument), jax.tree.structure(argument)

    def transpose(target: Target, constants: PyTree, cotangent: PyTree) -> PyTree:
        like = jax.tree.leaves(cotangent)[0]
        x = structure.unflatten(jnp.zeros_like(like, spec.dtype, spec.shape) for spec in specs)
        return jax.linear_transpose(functools.partial(function, target, constants), x)(cotangent)[0]

    return transpose


_primitive = Primitive("jaxpool")
_primitive.multiple_results = True


def _bind(operation: _Operation, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    return _primitive.bind(*varying_together(list(arrays)), operation=operation)


@_primitive.def_impl
def _run_eagerly(*arrays: jax.Array, operation: _Operation) -> list[jax.Array]:
    with jax.disable_jit(False):
        return _jitted_bind(*arrays, operation=operation)


_jitted_bind = jax.jit(_primitive.bind, static_argnames="operation")


@_primitive.def_abstract_eval
def _result_types(*operands: PyTree, operation: _Operation) -> list[Any]:
    like = operands[-1]
    unsharded = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return [
        like.update(shape=y.shape, dtype=y.dtype, weak_type=False, sharding=unsharded)
        for y in operation.results
    ]


def _lower(
    on_cpu: bool, context: mlir.LoweringRuleContext, *values: Any, operation: _Operation
) -> PyTree:
    axes = context.module_context.axis_context
    devices = axes.num_devices if isinstance(axes, mlir.ShardingContext) else 0  # 0 in `shard_map`
    target = operation.target or (CPU if on_cpu else ACCELERATOR)
    target = dataclasses.replace(target, one_device=devices == 1, partitioned=devices > 1)
    return mlir.lower_fun(functools.partial(operation.function, target))(context, *values)


mlir.register_lowering(_primitive, functools.partial(_lower, False))
mlir.register_lowering(_primitive, functools.partial(_lower, True), platform="cpu")


def _batch(
    axis: Any, arrays: PyTree, dimensions: Sequence[int | None], *, operation: _Operation
) -> PyTree:
    if all(dimension is None for dimension in dimensions):
        return _bind(operation, arrays), [None] * len(operation.results)

    def mapped(function: Flat) -> Flat:
        return lambda target, *arrays: jax.vmap(functools.partial(function, target))(*arrays)

    batched = dataclasses.replace(
        operation,
        function=mapped(operation.function),
        transpose=operation.transpose and mapped(operation.transpose),
        results=tuple(
            jax.ShapeDtypeStruct((axis.size, *y.shape), y.dtype) for y in operation.results
        ),
    )
    arrays = [
        batching.bdim_at_front(x, d, axis.size) for x, d in zip(arrays, dimensions, strict=True)
    ]
    return _bind(batched, arrays), [0] * len(batched.results)


def _of_some(operation: _Operation, arrays: Sequence[Any], chosen: list[int]) -> Flat:
    """The operation in plain operations, as a function of the chosen operands alone."""

    def function(*moved: jax.Array) -> Sequence[jax.Array]:
        given = dict(zip(chosen, moved, strict=True))
        return operation.function(SLICES, *(given.get(i, x) for i, x in enumerate(arrays)))

    return function


def _jvp(arrays: PyTree, tangents: PyTree, *, operation: _Operation) -> PyTree:
    results, fixed = _bind(operation, arrays), len(arrays) - operation.linear
    perturbed = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    parts = []
    if perturbed[-1] >= fixed:
        linear = map(ad.instantiate_zeros, tangents[fixed:])
        parts.append(_bind(operation, [*arrays[:fixed], *linear]))
    if others := [i for i in perturbed if i < fixed]:  # only derivatives of higher order get here
        point, direction = ([values[i] for i in others] for values in (arrays, tangents))
        parts.append(jax.jvp(_of_some(operation, arrays, others), point, direction)[1])
    return results, [functools.reduce(lax.add, terms) for terms in zip(*parts, strict=True)]


def _transpose(cotangents: PyTree, *arrays: PyTree, operation: _Operation) -> list[Any]:
    assert operation.transpose is not None
    fixed = len(arrays) - operation.linear
    unknown = [ad.is_undefined_primal(x) for x in arrays[fixed:]]
    types = [x.aval if free else x for x, free in zip(arrays[fixed:], unknown, strict=True)]
    back = _Operation(
        f"transpose({operation.name})",
        operation.transpose,
        operation.target,
        _specs(types),
        len(cotangents),
        operation.function,
    )
    results = _bind(back, [*arrays[:fixed], *map(ad.instantiate_zeros, cotangents)])
    return [None] * fixed + [y if free else None for y, free in zip(results, unknown, strict=True)]


def _taylor(arrays: PyTree, series: Any, *, operation: _Operation) -> PyTree:
    chosen = [i for i, x in enumerate(arrays) if is_float(x.dtype)]
    moved = ([values[i] for i in chosen] for values in (arrays, series))
    return jet.jet(_of_some(operation, arrays, chosen), *moved, factorial_scaled=False)


batching.fancy_primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
jet.jet_rules[_primitive] = _taylor

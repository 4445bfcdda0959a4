"""Staged operations: functions of a target, which are traced only once the platform is known.

One is a single equation in a jaxpr. So transformations never walk through its taps, and no program
is traced for a platform that it doesn't run on. For a portable target it is traced on the spot.
One primitive holds them all, and its rule for each transformation follows below.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from jaxpool._engine.contracts import CPU_DROPS_NAN, SLICES, Target, Windows, may_drift
from jaxpool._engine.geometry import at_most
from jaxpool._engine.types import PyTree, T, is_float, needs_x64, widen, widened

Linear: TypeAlias = Callable[[Target, PyTree, PyTree], PyTree]  # (target, constants, x) -> result
Flat = Callable[..., Sequence[jax.Array]]  # (target, *arrays) -> arrays


class PerItem(NamedTuple):
    """For an operation on any number of independent items, such as boxes. `vmap` adds to them.

    Attributes:
        operands: A prefix of the operands, True for those that list the items along axis 0.
        results: Likewise for the results.
        loops: Whether the operation holds a loop of traced length, which `vmap` makes slow.
    """

    operands: PyTree
    results: PyTree
    loops: bool


def staged(
    name: str,
    function: Callable[..., PyTree],
    target: Target,
    results: PyTree,
    *operands: PyTree,
    per_item: PerItem | None = None,
) -> PyTree:
    """Runs `function(the platform's target, *operands)`.

    `operands` are pytrees. `results` is a pytree of anything with the results' shapes and dtypes.
    """
    if target.portable:
        return function(target, *operands)
    return _run(name, function, target, results, operands, per_item)


def staged_linear(
    name: str,
    function: Linear | None,
    transpose: Linear | None,
    target: Target,
    results: PyTree,
    constants: PyTree,
    x: PyTree,
    *,
    smooth: bool = False,
    per_item: PerItem | None = None,
) -> PyTree:
    """As `staged`, for a `function(target, constants, x)` that is linear in x.

    `transpose(target, constants, cotangent)` is its backward pass. Either may be None, and JAX then
    derives it from the other. `smooth` says that it has derivatives in the constants too.
    """
    function = function or transposed(transpose, results)
    if target.portable:
        return function(target, constants, x)
    back = _flat(transpose or transposed(function, x), jax.tree.structure((constants, results)))
    linear = {"linear": len(jax.tree.leaves(x)), "transpose": back, "smooth": smooth}
    return _run(name, function, target, results, (constants, x), per_item, **linear)


def pinned(target: Target, arrays: T) -> T:
    """`Target.pin` for each array, outside a staged operation. Their cotangents pass freely."""

    def pin(x: jax.Array) -> jax.Array:
        pair = (lambda target, _, x: target.pin(x)), (lambda target, _, cotangent: cotangent)
        return staged_linear("pin", *pair, target, x, None, x)

    return jax.tree.map(pin, arrays)


def fenced(target: Target, arrays: T) -> T:
    """`Target.fence` for each array and later for its cotangent, outside a staged operation."""

    def fence(target: Target, _: None, x: jax.Array) -> jax.Array:
        return target.fence(x)

    return jax.tree.map(lambda x: staged_linear("fence", fence, fence, target, x, None, x), arrays)


def checked_for_nan(y: jax.Array, target: Target) -> jax.Array:
    """Shows a staged result to `checkify`, which looks only at arithmetic. It costs nothing."""
    return y * 1 if jnp.issubdtype(y.dtype, jnp.floating) and not target.portable else y


def _run(
    name: str,
    function: Callable[..., PyTree],
    target: Target,
    results: PyTree,
    operands: PyTree,
    per_item: PerItem | None,
    **linear: Any,
) -> PyTree:
    leaves, structure = jax.tree.flatten(operands)
    items = None
    if per_item is not None:
        flags = jax.tree.broadcast(per_item[:2], (operands, results))
        items = PerItem(jax.tree.leaves(flags[0]), jax.tree.leaves(flags[1]), per_item.loops)
    x64 = needs_x64((leaves, _specs(results)))
    flat = _flat(function, structure)
    nodes = jax.tree.leaves(operands, lambda node: isinstance(node, Windows))
    scatters = any(isinstance(node, Windows) and node.scatters for node in nodes)
    operation = Operation(name, flat, target, _specs(results), x64, items, scatters, **linear)
    return jax.tree.unflatten(jax.tree.structure(results), bind(operation, leaves))


def _specs(arrays: PyTree) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(arrays))


def _flat(function: Callable[..., PyTree], structure: Any) -> Flat:
    return lambda target, *arrays: jax.tree.leaves(function(target, *structure.unflatten(arrays)))


def transposed(function: Any, argument: PyTree) -> Linear:
    """The transpose of a linear function whose argument is shaped like this one."""
    specs, structure = _specs(argument), jax.tree.structure(argument)

    def transpose(target: Target, constants: PyTree, cotangent: PyTree) -> PyTree:
        like = jax.tree.leaves(cotangent)[0]
        x = structure.unflatten(jnp.zeros_like(like, spec.dtype, spec.shape) for spec in specs)
        return jax.linear_transpose(functools.partial(function, target, constants), x)(cotangent)[0]

    return transpose


def varying_together(arrays: T) -> T:
    """Under `shard_map`, marks each array as varying wherever any does, as its cotangent will."""

    def varying(x: jax.Array) -> frozenset[str]:
        return jax.typeof(x).manual_axis_type.varying

    axes = frozenset().union(*map(varying, jax.tree.leaves(arrays)))

    def cast(x: jax.Array) -> jax.Array:
        missing = tuple(sorted(axes - varying(x)))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, arrays) if axes else arrays


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """`function` is linear in its last `linear` operands, and `transpose` takes the others too."""

    name: str
    function: Flat
    target: Target
    results: tuple[jax.ShapeDtypeStruct, ...]
    x64: bool
    items: PerItem | None  # with a flag for each operand and each result
    scatters: bool  # whether it holds windows that say so
    linear: int = 0
    transpose: Flat | None = None
    smooth: bool = True

    def __repr__(self) -> str:
        return self.name

    @contextlib.contextmanager
    def settings(self) -> Iterator[None]:
        """The function is traced later than its caller, when JAX's settings may be others."""
        with (
            jax.enable_x64(self.x64),
            jax.numpy_dtype_promotion("standard"),
            jax.numpy_rank_promotion("allow"),
            jax.disable_jit(False),
        ):
            yield


_primitive = Primitive("jaxpool")
_primitive.multiple_results = True
_primitive.def_impl(functools.partial(xla.apply_primitive, _primitive))


def bind(operation: Operation, arrays: Sequence[jax.Array]) -> list[jax.Array]:
    return _primitive.bind(*varying_together(list(arrays)), operation=operation)


@_primitive.def_abstract_eval
def _result_types(*operands: PyTree, operation: Operation) -> list[Any]:
    like = operands[-1]
    unsharded = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return [
        like.update(shape=y.shape, dtype=y.dtype, weak_type=False, sharding=unsharded)
        for y in operation.results
    ]


def _lower(
    on_cpu: bool, context: mlir.LoweringRuleContext, *values: Any, operation: Operation
) -> PyTree:
    module, target = context.module_context, operation.target
    if not isinstance(module.axis_context, mlir.ShardingContext):
        sharding = "manual"
    elif module.axis_context.num_devices > 1:
        sharding = "automatic"
    else:
        sharding = "exported" if module.lowering_parameters.for_export else "none"
    target = (on_cpu and target.on_cpu) or target
    float64 = (
        target.adds_in_float64
        and not module.lowering_parameters.for_export
        and set(module.platforms) <= {"cpu", "cuda"}
    )
    target = dataclasses.replace(
        target,
        on_cpu=None,
        sharding=sharding,
        adds_in_float64=float64,
        drops_nan=CPU_DROPS_NAN if on_cpu else frozenset(),
        keeps_barriers=not on_cpu,
    )
    with operation.settings():
        return mlir.lower_fun(functools.partial(operation.function, target))(context, *values)


def _batch(
    axis: Any, arrays: PyTree, dimensions: Sequence[int | None], *, operation: Operation
) -> PyTree:
    """The rule for `vmap`. An operand that is not mapped stays as it is, and is never copied."""
    mapped, items = [dimension is not None for dimension in dimensions], operation.items
    if not any(mapped):
        return bind(operation, arrays), [None] * len(operation.results)
    # Where only the items differ, the batch is just more items.
    more_items = items and all(items.results) and all(map(bool.__le__, mapped, items.operands))
    in_front = items.operands if items and more_items else mapped
    arrays = [
        batching.bdim_at_front(x, dimension, axis.size) if moved else x
        for x, dimension, moved in zip(arrays, dimensions, in_front, strict=True)
    ]
    batched = _with_more_items if more_items else _mapped
    return batched(operation, axis.size, arrays, in_front), [0] * len(operation.results)


def _with_more_items(
    operation: Operation, size: int, arrays: PyTree, listed: Sequence[bool]
) -> list[jax.Array]:
    arrays = [lax.collapse(x, 0, 2) if flag else x for x, flag in zip(arrays, listed, strict=True)]
    specs = operation.results
    longer = tuple(jax.ShapeDtypeStruct((size * y.shape[0], *y.shape[1:]), y.dtype) for y in specs)
    results = bind(dataclasses.replace(operation, results=longer), arrays)
    return [y.reshape(size, *spec.shape) for y, spec in zip(results, specs, strict=True)]


def _mapped(
    operation: Operation, size: int, arrays: PyTree, mapped: Sequence[bool]
) -> list[jax.Array]:
    """Large examples take turns, if `vmap` would copy their cells or a shared array's gradient."""
    fixed, linear = len(arrays) - operation.linear, _specs(arrays[len(arrays) - operation.linear :])
    loops = operation.items is not None and operation.items.loops
    sizes = [math.prod(x.shape[flag:]) for x, flag in zip(arrays, mapped, strict=True)]

    def over(transposing: bool, target: Target, *arrays: PyTree) -> PyTree:
        function: Any = operation.transpose if transposing else operation.function
        flags = [*mapped[:fixed], *[True] * len(operation.results)] if transposing else mapped

        def one(moving: dict[int, jax.Array]) -> PyTree:
            return function(target, *(moving.get(i, x) for i, x in enumerate(arrays)))

        moving, alone = {i: x for i, x in enumerate(arrays) if flags[i]}, target.sharding == "none"
        large = alone and not all(at_most(n, target.thresholds.mapped_elements) for n in sizes)
        if transposing and large and not any(mapped[fixed:]):
            return _summed_in_turn(one, moving, linear, may_drift(target, size))
        in_turn = (loops and alone) or (operation.scatters and large)
        each = lax.map(one, moving) if in_turn else jax.vmap(one)(moving)
        stacked = mapped[fixed:] if transposing else [True] * len(each)
        return [y if flag else y.sum(0) for y, flag in zip(each, stacked, strict=True)]

    batched = dataclasses.replace(
        operation,
        function=functools.partial(over, False),
        transpose=operation.transpose and functools.partial(over, True),
        results=tuple(jax.ShapeDtypeStruct((size, *y.shape), y.dtype) for y in operation.results),
        items=None,
    )
    return bind(batched, arrays)


def _summed_in_turn(one: Any, moving: PyTree, like: Sequence[Any], many: bool) -> list[jax.Array]:
    """The sum of `lax.map(one, moving)`. Over `many` examples, it adds by Kahan's method."""

    def add(state: PyTree, y: jax.Array) -> PyTree:
        total, term = state[0], widen(y) - state[1]
        excess = (total + term - total) - term
        return total + term, jnp.where(jnp.isfinite(excess), excess, 0) if many else state[1]

    zeros = [(jnp.zeros(y.shape, widened(y.dtype)),) * 2 for y in like]
    states, _ = lax.scan(lambda states, x: (list(map(add, states, one(x))), None), zeros, moving)
    return [total.astype(y.dtype) for (total, _), y in zip(states, like, strict=True)]


def _of_some(operation: Operation, arrays: Sequence[Any], chosen: list[int]) -> Flat:
    """The operation in plain operations, as a function of the chosen operands alone."""

    def function(*moved: jax.Array) -> Sequence[jax.Array]:
        given = dict(zip(chosen, moved, strict=True))
        with operation.settings():
            return operation.function(SLICES, *(given.get(i, x) for i, x in enumerate(arrays)))

    return function


def _jvp(arrays: PyTree, tangents: PyTree, *, operation: Operation) -> PyTree:
    results, fixed = bind(operation, arrays), len(arrays) - operation.linear
    perturbed = [i for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    parts = []
    if perturbed[-1] >= fixed:
        linear = map(ad.instantiate_zeros, tangents[fixed:])
        parts.append(bind(operation, [*arrays[:fixed], *linear]))
    if others := [i for i in perturbed if i < fixed]:  # only derivatives of higher order get here
        point, direction = ([values[i] for i in others] for values in (arrays, tangents))
        parts.append(jax.jvp(_of_some(operation, arrays, others), point, direction)[1])
    return results, [functools.reduce(lax.add, terms) for terms in zip(*parts, strict=True)]


def _transpose(cotangents: PyTree, *arrays: PyTree, operation: Operation) -> list[Any]:
    assert operation.transpose is not None
    fixed, items = len(arrays) - operation.linear, operation.items
    unknown = [ad.is_undefined_primal(x) for x in arrays[fixed:]]
    types = [x.aval if free else x for x, free in zip(arrays[fixed:], unknown, strict=True)]
    if items is not None:
        operands = [*items.operands[:fixed], *items.results]
        items = PerItem(operands, items.operands[fixed:], items.loops)
    back = dataclasses.replace(
        operation,
        name=f"transpose({operation.name})",
        function=operation.transpose,
        results=tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types),
        items=items,
        linear=len(cotangents),
        transpose=operation.function,
    )
    results = bind(back, [*arrays[:fixed], *map(ad.instantiate_zeros, cotangents)])
    return [None] * fixed + [y if free else None for y, free in zip(results, unknown, strict=True)]


def _taylor(
    jet: Callable[..., PyTree], arrays: PyTree, series: Any, *, operation: Operation
) -> PyTree:
    if not operation.smooth:  # linear, so it applies to each term of the series
        fixed = len(arrays) - operation.linear
        terms = [bind(operation, [*arrays[:fixed], *t]) for t in zip(*series[fixed:], strict=True)]
        return bind(operation, arrays), [list(each) for each in zip(*terms, strict=True)]
    chosen = [i for i, x in enumerate(arrays) if is_float(x.dtype)]
    moved = ([values[i] for i in chosen] for values in (arrays, series))
    return jet(_of_some(operation, arrays, chosen), *moved, factorial_scaled=False)


mlir.register_lowering(_primitive, functools.partial(_lower, False))
mlir.register_lowering(_primitive, functools.partial(_lower, True), platform="cpu")
batching.fancy_primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
with contextlib.suppress(ImportError):  # it is experimental, so a later jax may not have it
    from jax.experimental import jet

    jet.jet_rules[_primitive] = functools.partial(_taylor, jet.jet)

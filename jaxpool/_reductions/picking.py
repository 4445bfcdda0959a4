"""The derivatives of every pool that picks cells: maxima, minima, ranks and maxima over boxes.

A `custom_vjp` records which cell each window picked, and sends the window's cotangent to it.
"""

import abc
from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._planning.target import Target
from jaxpool._staging.forward_mode import in_both_modes
from jaxpool._staging.staged import PerItem, staged, staged_linear
from jaxpool._types import PyTree


class Picked(NamedTuple):
    """The values of the picked cells, and their flat indices if those were asked for."""

    values: PyTree
    indices: PyTree = None


class Picker(abc.ABC):
    """A way to pick cells: a frozen pytree, whose leaves the backward pass keeps.

    `operands` are the other arrays that decide the pick, such as a mask. They are not kept.
    """

    lists_boxes: ClassVar[bool] = False  # along axis 0 of its operands, results and record

    @abc.abstractmethod
    def result_type(self, x: jax.Array, operands: PyTree) -> Picked:
        """The shapes and dtypes of the results."""

    @abc.abstractmethod
    def record_types(self, target: Target, operands: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
        """Those of the arrays that `find` may record, on any of the target's candidates."""

    def record_varies(self, target: Target) -> bool:
        """Whether the target's candidates would read one record differently."""
        return False

    @abc.abstractmethod
    def find(self, target: Target, operands: PyTree, x: jax.Array) -> tuple[Picked, PyTree]:
        """The results, and a record of where they came from."""

    @abc.abstractmethod
    def pick(self, target: Target, operands: PyTree, x: jax.Array) -> Picked:
        """The results alone."""

    @abc.abstractmethod
    def route(self, target: Target, record: PyTree, cotangent: PyTree) -> jax.Array:
        """x's gradient, from the cotangent of the values."""

    @abc.abstractmethod
    def take(self, target: Target, record: PyTree, x: jax.Array) -> PyTree:
        """The recorded cells of another array: the transpose of `route`, and so forward mode."""


class _Static(NamedTuple):
    target: Target
    x: jax.ShapeDtypeStruct


def pick_cells(picker: Picker, target: Target, x: jax.Array, operands: PyTree) -> Picked:
    """Runs a picker, with derivatives of every mode and order in x."""
    static = _Static(target, jax.ShapeDtypeStruct(x.shape, x.dtype))
    return in_both_modes(_pick, static, x, picker, operands)


def _per_item(picker: Picker) -> PerItem | None:
    return PerItem((False, True, False), True, loops=True) if picker.lists_boxes else None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _pick(static: _Static, x: jax.Array, picker: Picker, operands: PyTree) -> Picked:
    def pick(target: Target, picker: Picker, operands: PyTree, x: jax.Array) -> Picked:
        return picker.pick(target, operands, x)

    types, arrays = picker.result_type(x, operands), (picker, operands, x)
    return staged(repr(picker), pick, static.target, types, *arrays, per_item=_per_item(picker))


def _forward(static: _Static, x: jax.Array, picker: Picker, operands: PyTree) -> PyTree:
    types = picker.result_type(x, operands), picker.record_types(static.target, operands)

    def find(target: Target, picker: Picker, operands: PyTree, x: jax.Array) -> PyTree:
        picked, record = picker.find(target, operands, x)
        unused = {
            k: jnp.zeros_like(x, y.dtype, y.shape) for k, y in types[1].items() if k not in record
        }
        return picked, record | unused

    name, arrays = f"find {picker}", (picker, operands, x)
    picked, record = staged(name, find, static.target, types, *arrays, per_item=_per_item(picker))
    made_on_cpu = _lowered_for_cpu(static.target) if picker.record_varies(static.target) else None
    return picked, (picker, record, made_on_cpu)


def _lowered_for_cpu(chosen: Target) -> jax.Array:
    """A flag that depends on no array, so that it stays a constant under `scan` and `vmap`."""

    def flag(target: Target, _: jax.Array) -> jax.Array:
        return jnp.array(target.name == chosen.candidates[0].name)

    return staged("on_cpu", flag, chosen, jnp.array(False), jnp.array(False))


def _as_recorded(
    chosen: Target, follow: Callable[..., PyTree], target: Target, made_on_cpu: jax.Array | None
) -> PyTree:
    """`follow(the target that made the record)`.

    The backward pass may be lowered for another platform than the forward pass was. If the two are
    in one program, XLA drops the choice.
    """
    if made_on_cpu is None:
        return follow(target)
    cpu, accelerator = chosen.candidates
    on_cpu = target.name == cpu.name
    here, own = made_on_cpu == on_cpu, jax.jit(partial(follow, target))  # which is traced once
    other = accelerator.planning_as(accelerator if on_cpu else cpu)  # with none of the CPU's tuning
    return target.shortcut(lambda: here, own, lambda: lax.select(here, own(), follow(other)))


def _backward(static: _Static, saved: PyTree, cotangent: Picked) -> tuple[jax.Array, None, None]:
    def following(method: str, target: Target, saved: PyTree, x: PyTree) -> PyTree:
        picker, record, made_on_cpu = saved
        follow = getattr(picker, method)
        return _as_recorded(static.target, lambda t: follow(t, record, x), target, made_on_cpu)

    route, take = partial(following, "route"), partial(following, "take")
    boxes = PerItem(((False, True, False), True), False, loops=False)
    boxes = boxes if saved[0].lists_boxes else None
    gradient = staged_linear("route", route, take, *static, saved, cotangent.values, per_item=boxes)
    return gradient, None, None


_pick.defvjp(_forward, _backward)

"""A user's function as it is now, in a form that can be part of a compiled program's key.

JAX finds a compiled program again by the function object. That misses a change in place, such as
an update of a module's parameters. So the function is traced at each call, the arrays that it
closes over become arguments, and the key is what remains: its operations and their constants.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.core import Tracer, eval_jaxpr
from jax.extend.core import Literal

from jaxpool._types import PyTree

# Their parameters hold their derivative rules, as functions that are made anew by each trace.
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call")


@dataclass(frozen=True)
class Traced:
    """Equal to another if both compute the same from the same arguments."""

    key: Hashable
    results: Any
    jaxpr: Any = field(compare=False)

    def __call__(self, closed_over: list[Any], *arguments: PyTree) -> PyTree:
        leaves = eval_jaxpr(self.jaxpr, [], *closed_over, *jax.tree.leaves(arguments))
        return self.results.unflatten(leaves)


def trace(
    function: Callable[..., PyTree], *arguments: PyTree, transformed: bool
) -> tuple[Traced, list[Any]]:
    """The function, for arguments of these types, and the arrays that it closes over.

    `transformed` says that its arguments will be traced. A custom derivative may then be used, and
    since those can't be compared, a function that has one is equal only to itself.
    """
    # A new function, or `make_jaxpr` would hand back an earlier trace.
    traced, results = jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)
    rules: list[str] = []
    key = _outline(traced.jaxpr, rules)
    if rules and (transformed or any(isinstance(x, Tracer) for x in traced.consts)):
        owner = getattr(function, "__self__", function)  # a bound method is new at each access
        key = key, _Itself(owner), _Itself(getattr(function, "__func__", None))
    closed_over = [x if isinstance(x, jax.Array) else jax.device_put(x) for x in traced.consts]
    # A jaxpr may hold on to its constants, and this one lives as long as the compiled program.
    jaxpr = traced.jaxpr.replace(
        constvars=[], invars=[*traced.jaxpr.constvars, *traced.jaxpr.invars]
    )
    return Traced(key, jax.tree.structure(results), jaxpr), closed_over


@dataclass(frozen=True, eq=False)
class _Itself:
    """Compares by identity, whatever the value's own equality is."""

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Itself) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _outline(jaxpr: Any, rules: list[str]) -> Hashable:
    """A jaxpr with its variables numbered. Each derivative rule that it skips goes into `rules`."""
    numbers: dict[Any, int] = {}

    def atom(x: Any) -> Hashable:
        if isinstance(x, Literal):
            return x.aval, np.asarray(x.val).tobytes()
        return x.aval, numbers.setdefault(x, len(numbers))

    def parameter(value: Any) -> Hashable:
        if hasattr(value, "eqns"):
            constants = tuple(map(_Itself, getattr(value, "consts", ())))
            return _outline(getattr(value, "jaxpr", value), rules), constants
        return tuple(map(parameter, value)) if isinstance(value, tuple | list) else value

    def equation(eqn: Any) -> Hashable:
        parameters = eqn.params
        if eqn.primitive.name in _WITH_RULES:
            rules.append(eqn.primitive.name)
            parameters = {"call_jaxpr": parameters["call_jaxpr"]}
        atoms = tuple(map(atom, (*eqn.invars, *eqn.outvars)))
        return eqn.primitive, atoms, tuple((k, parameter(v)) for k, v in parameters.items())

    inputs = tuple(map(atom, (*jaxpr.constvars, *jaxpr.invars)))
    return inputs, tuple(map(equation, jaxpr.eqns)), tuple(map(atom, jaxpr.outvars))

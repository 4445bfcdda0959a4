"""Runs a `Mergeable` statistic as a staged operation, and tells JAX its derivatives.

`summaries.py` computes the values, and `merge_derivatives.py` the derivatives.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxpool._planning.target import Target
from jaxpool._reductions import merge_derivatives
from jaxpool._reductions.mergeable import Cotangents, Mergeable
from jaxpool._reductions.summaries import Merged, Summaries
from jaxpool._staging.manual_axes import varying_together
from jaxpool._staging.staged import checked_for_nan, staged, staged_linear
from jaxpool._types import PyTree
from jaxpool._windows.problem import Problem


def merge(statistic: Mergeable[PyTree], target: Target, problem: Problem) -> Merged:
    """Each window's statistic, differentiable in the cells and in the parameter.

    The problem's `per_window` is a mask of the windows that pass a gradient, or None for all.
    """
    y, defined = _merge(statistic, target, varying_together(problem))
    return Merged(checked_for_nan(y, target), defined)


def _solve(
    statistic: Mergeable[PyTree],
    compute: Callable[[Summaries], PyTree],
    target: Target,
    problem: Problem,
) -> PyTree:
    # JAX differentiates a portable program itself. Higher derivatives always go through one.
    summaries = partial(Summaries, statistic, target, differentiated=target.portable)
    return target.rewrite(problem, lambda problem: compute(summaries(problem)))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _merge(statistic: Mergeable[PyTree], target: Target, problem: Problem) -> Merged:
    shape = problem.windows.output_shape(problem.shape)
    defined = jax.ShapeDtypeStruct(shape, bool) if statistic.may_be_undefined else None
    types = jax.ShapeDtypeStruct(shape, problem.input.dtype), defined
    name = f"{type(statistic).__name__}({problem.windows})"
    return staged(name, partial(_solve, statistic, Summaries.result), target, types, problem)


@partial(_merge.defjvp, symbolic_zeros=True)
def _merge_jvp(
    statistic: Mergeable[PyTree], target: Target, primals: PyTree, tangents: PyTree
) -> PyTree:
    given = {name: getattr(tangents[0].cells, name) for name in ("x", "y", "weights")}
    given["parameter"] = tangents[0].parameter
    changes = {name: t for name, t in given.items() if not isinstance(t, SymbolicZero | None)}
    problem = replace(primals[0], derivative_in=frozenset(changes))
    (y, defined), terms = _merge(statistic, target, problem), []

    def pull(target: Target, problem: Problem, cotangent: jax.Array) -> Cotangents:
        backward = replace(problem, cotangent=cotangent)
        return _solve(statistic, merge_derivatives.gradients, target, backward)

    if (change := changes.pop("parameter", None)) is not None:
        # A window reads one element of the parameter, so its tangent is slope * change.
        slopes = partial(_solve, statistic, merge_derivatives.slopes)
        terms.append(staged("slope", slopes, target, y, problem) * change)
    if changes:  # the tangent is the transpose of the gradient
        terms.append(
            staged_linear("merge_jvp", None, pull, target, y, problem, changes, smooth=True)
        )
    tangent = functools.reduce(lax.add, terms) if terms else jnp.zeros_like(y)
    return (y, defined), (tangent, zero_from_primal(defined, symbolic_zeros=True))

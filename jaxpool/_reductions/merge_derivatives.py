"""The derivatives of a `Mergeable` statistic. They compute its summaries again, and save none."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp

from jaxpool._arrays.slicing import select
from jaxpool._kernels.base import Tap
from jaxpool._passes import walk
from jaxpool._planning.plan import INPUT, Visit
from jaxpool._reductions.mergeable import Cotangents, Mergeable
from jaxpool._reductions.summaries import Live, Summaries
from jaxpool._reductions.sums import reached_from
from jaxpool._types import PyTree


def slopes(summaries: Summaries) -> jax.Array:
    """Each window's derivative in the parameter."""
    problem, differentiated = summaries.problem, summaries.differentiated
    live = _live(summaries, summaries.every()[-1]) if differentiated else None
    # A scatter's fastest form has no derivative. With this flag it takes one that has.
    summaries = replace(summaries, differentiated=differentiated or summaries.plan.is_one_reduction)
    _, slope, defined = jax.jvp(
        lambda parameter: summaries.with_inputs(parameter=parameter).result(live),
        (problem.parameter,),
        (jnp.ones_like(problem.parameter),),
        has_aux=True,
    )
    for flags in (problem.per_window, defined):
        slope = slope if flags is None else select(flags, slope, 0)
    return slope


def gradients(summaries: Summaries) -> Cotangents:
    """The gradients of the arrays of cells: by the statistic's `combine_vjp`, or else autodiff."""
    problem, every = summaries.problem, summaries.every()
    live, names = _live(summaries, every[-1]), problem.derivative_in - {"parameter"}
    arrays = {name: getattr(problem.cells, name) for name in names}

    def at(arrays: Cotangents) -> Summaries:
        return summaries.with_inputs(cells=problem.cells._replace(**arrays))

    def value(arrays: Cotangents) -> jax.Array:
        return replace(at(arrays), differentiated=True).result(live)[0]

    def summarized(arrays: Cotangents) -> Cotangents:
        summary = at(arrays).of_cells()._asdict()
        shaped = partial(jax.tree.map, lambda x, like: jnp.broadcast_to(x, like.shape))
        return {name: shaped(summary[name], like) for name, like in of_cells.items()}

    if type(summaries.statistic).combine_vjp is Mergeable.combine_vjp:
        return jax.vjp(value, arrays)[1](problem.cotangent)[0]
    if summaries.differentiated and live is not None:
        every = summaries.every(live)
    of_cells = _backward(summaries, every, live, problem.cotangent)
    return jax.vjp(summarized, arrays)[1](of_cells)[0]


def _live(summaries: Summaries, whole: PyTree) -> Live:
    """What may pass a gradient. NaN anywhere else must not reach a cell's gradient."""
    problem, live = summaries.problem, summaries.problem.per_window
    if summaries.statistic.may_be_undefined:
        defined = summaries.statistic.is_defined(whole)
        live = defined if live is None else live & defined
    if live is None and summaries.plan.may_waste_results:
        live = jnp.ones_like(problem.input, bool, (1,) * len(problem.shape))
    if live is None:
        return None
    live = jnp.broadcast_to(live, problem.windows.output_shape(live.shape))
    return reached_from(live, summaries.plan, summaries.target)


def _backward(summaries: Summaries, every: PyTree, live: Live, cotangent: PyTree) -> Cotangents:
    """The cotangents of the cells' summaries. Each pass turns its results' into its parts'."""
    statistic, target, plan = summaries.statistic, summaries.target, summaries.plan
    parameter = summaries.problem.parameter

    def of_tap(tap: Tap, part: PyTree, per_window: PyTree) -> Cotangents:
        *arguments, is_live = per_window
        part = summaries.or_empty(is_live if summaries.differentiated else None, part)
        found = statistic.combine_vjp(part, *arguments)
        return found if is_live is None else jax.tree.map(lambda x: select(is_live, x, 0), found)

    def spread(visit: Visit, cotangents: Cotangents) -> Cotangents:
        step, whole = plan.passes[visit.result - 1], every[visit.result]
        if step.copies:
            return visit.kernel.spread(lambda tap, _, same: same, cotangents)
        whole = target.not_before(plan, cotangents, whole)
        is_live = None if live is None else live[visit.result]
        per_window = summaries.over_windows(step, (whole, cotangents, parameter, is_live))
        if (least := target.least_of_readers(plan, visit)) is not None:
            source = visit.sources[0]
            every[source] = statistic.part_from_wholes(whole, least) or every[source]
        parts = walk.source_of(visit, every)
        return visit.kernel.spread(of_tap, per_window, parts, summaries.empty_like(parts))

    if not plan.is_one_reduction:
        every[-1] = target.fence(every[-1])
    first = statistic.finish_vjp(every[-1], cotangent, parameter, summaries.differentiated)
    return walk.backward(plan, target, target.fence(first), spread, cotangent.dtype)[INPUT]

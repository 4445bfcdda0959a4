"""Picks the passes for a geometry, an algebra and a target."""

from jax.export import is_symbolic_dim

from jaxpool._geometry import Geometry, Shape, Sweep
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.blocks import Blocks
from jaxpool._kernels.loop import Loop
from jaxpool._kernels.taps import Copy, Taps
from jaxpool._kernels.whole import Whole
from jaxpool._planning.binomial import add_binomial
from jaxpool._planning.footprints import add_footprint, runs
from jaxpool._planning.passes import INPUT, Algebra, Builder, Plan, Read
from jaxpool._planning.targets import Target
from jaxpool._planning.traffic import ForTraffic
from jaxpool._planning.vectors import ForVectors, pads_first

MOST_UNROLLED = 128  # taps of a pass that can't be split


def plan(geometry: Geometry, shape: Shape, algebra: Algebra, target: Target) -> Plan:
    """The passes for an input of this shape, from static values alone.

    Taps that never reach a real cell are dropped first. Then the first of these that applies:

    1. A footprint is read in runs (`footprints`), and a blur in short windows (`binomial`).
    2. On the plain target, a standard monoid over sliding windows is one `lax.reduce_window`. That
       is the definition, and the other targets must give what it gives.
    3. One window that covers all its axes is one `Whole` reduction.
    4. The target's rule groups the axes into passes, and splits windows that are too long for one:
       `ForVectors` on a CPU, and `ForTraffic` elsewhere.
    """
    geometry, builder, source = geometry.trimmed(), Builder(shape), INPUT
    if algebra.monoid and pads_first(geometry, shape, algebra, target):
        spans = tuple(Sweep(s.axis, s.length, s.span, 1, 1, 1, s.start) for s in geometry.sweeps)
        source = builder.add(Read(Copy(spans, fenced=target.one_cpu), INPUT))
        geometry = geometry.inside()
    rule = (ForVectors if target.rule == "vectors" else ForTraffic)(
        builder, geometry, algebra, target
    )
    sweeps = geometry.sweeps
    defined = target.rule == "definition" and algebra.monoid and geometry.sliding

    if geometry.footprint is not None:
        add_footprint(builder, source, sweeps, geometry.footprint, algebra.idempotent)
    elif geometry.binomial:
        add_binomial(rule, source)
    elif defined and not any(is_symbolic_dim(sweep.window) for sweep in sweeps):
        builder.add(Read(Blocks(sweeps, native=True), source))
    elif len(sweeps) == len(geometry.windows) and all(sweep.whole for sweep in sweeps):
        builder.add(Read(rule.whole(sweeps), source))
    else:
        rule.add_all(source)
    return tuple(builder.passes)


def single_pass(geometry: Geometry) -> tuple[Kernel, ...]:
    """Kernels that together visit each tap once, for windows that span their axes exactly."""
    sweeps, footprint = geometry.sweeps, geometry.footprint
    if is_symbolic_dim(geometry.taps) or geometry.taps > MOST_UNROLLED:
        whole = footprint is None and all(sweep.whole for sweep in sweeps)
        return (Whole(sweeps) if whole else Loop(sweeps, footprint),)
    return tuple(map(Taps, [sweeps] if footprint is None else runs(sweeps, footprint)))

"""Plans for a blur. A long binomial window is a chain of short ones at stride 1."""

import dataclasses

from jax.export import is_symbolic_dim

from jaxpool._geometry import Sweep
from jaxpool._kernels.taps import Taps
from jaxpool._kernels.whole import Whole
from jaxpool._planning.passes import Read
from jaxpool._planning.rule import Rule, taps

MOST_TAPS = 27


def add_binomial(rule: Rule, array: int) -> None:
    sweeps, add, fenced = rule.geometry.sweeps, rule.builder.add, rule.target.one_cpu
    if (
        not is_symbolic_dim(taps(sweeps))
        and taps(sweeps) <= MOST_TAPS
        and rule.share_a_pass(sweeps)
    ):
        add(Read(Taps(sweeps, fenced=fenced), array))
        return
    step = MOST_TAPS - 1
    for s in sorted(sweeps, key=lambda s: s.axis):
        while not s.whole and s.window > MOST_TAPS:
            first = Sweep(s.axis, s.length, s.length + step, MOST_TAPS, 1, 1, -step)
            array = add(Read(Taps((first,), fenced=fenced), array))
            s = dataclasses.replace(
                s, length=first.count, window=s.window - step, start=s.start + step
            )
        array = add(Read(Whole((s,)) if s.whole else Taps((s,), fenced=fenced), array))

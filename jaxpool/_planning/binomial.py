"""Plans for a blur. A long binomial window is a chain of short ones at stride 1."""

import dataclasses

from jax.export import is_symbolic_dim

from jaxpool._geometry import Sweep, count_taps
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.binomial import Binomial
from jaxpool._planning.plan import Read
from jaxpool._planning.rule import Rule

LONGEST_CHAIN = 1024  # taps; the program grows with them


def add_binomial(rule: Rule, array: int, sweeps: tuple[Sweep, ...]) -> None:
    def add(kernel: Kernel, *sweeps: Sweep) -> int:
        return rule.builder.add(Read(Binomial(kernel, sweeps), array))

    def chained(sweep: Sweep) -> bool:
        """A whole axis is one reduction, unless the tiniest weights must count too."""
        short = not is_symbolic_dim(sweep.window) and sweep.window <= LONGEST_CHAIN
        return not sweep.whole or (short and not rule.algebra.monoid)

    most, taps = rule.target.thresholds.binomial_taps, count_taps(sweeps)
    if not is_symbolic_dim(taps) and taps <= most and rule.share_a_pass(sweeps):
        add(rule.slices(sweeps), *sweeps)
        return
    for s in sorted(sweeps, key=lambda s: s.axis):
        reach = (most - 1) * s.dilation
        while chained(s) and s.window > most:
            first = Sweep(s.axis, s.length, s.length + reach, most, 1, s.dilation, -reach)
            array = add(rule.slices((first,)), first)
            s = dataclasses.replace(
                s, length=first.count, window=s.window - (most - 1), start=s.start + reach
            )
        array = add(rule.whole((s,)) if s.whole else rule.slices((s,)), s)

"""The targets that need no tuning."""

from dataclasses import dataclass

import jax
from jax import lax

from jaxpool._planning.plan import Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._planning.traffic import Definition, ForTraffic
from jaxpool._types import T

# On jax 0.10, XLA:CPU hands large reductions to a library whose max and min drop NaN. This, and
# `Target.drops_nan`, can go when the oldest supported jax is 0.12.1.
CPU_DROPS_NAN = frozenset({"reduce", "reduce_window"} if jax.__version_info__ < (0, 12, 1) else ())
_REDUCE = CPU_DROPS_NAN & {"reduce"}  # a portable program's `reduce_window` must stand alone
_FEW_TAPS = 4  # bins this narrow read neighbouring elements, which coalesce well enough


@dataclass(frozen=True, repr=False)
class _Accelerator(Target):
    def fence_between(self, plan: Plan, number: int, arrays: T) -> T:
        """A GPU would compute an array within a pass that gathers along its last axis, from reads
        that don't coalesce."""

        def gathers_elements(visit: Visit) -> bool:
            innermost = visit.kernel.dimensions[0].axis == len(plan.shape) - 1
            return visit.kernel.gathers and innermost and visit.kernel.tap_count > _FEW_TAPS

        gathered = any(map(gathers_elements, plan.readers(number)))
        return lax.optimization_barrier(arrays) if gathered else arrays


PLAIN = Target("plain", Definition, portable=True, drops_nan=_REDUCE)
SLICES = Target("slices", ForTraffic, portable=True, reduce_window=False, drops_nan=_REDUCE)
ACCELERATOR = _Accelerator(
    "accelerator", ForTraffic, variadic_argmax=True, divides_roughly=True, adds_in_float64=True
)

"""The targets that need no tuning."""

import jax

from jaxpool._planning.target import Target
from jaxpool._planning.traffic import Definition, ForTraffic

# On jax 0.10, XLA:CPU hands large reductions to a library whose max and min drop NaN. This, and
# `Target.drops_nan`, can go when the oldest supported jax is 0.12.1.
_CPU_DROPS_NAN = jax.__version_info__ < (0, 12, 1)
_REDUCE = frozenset({"reduce"} if _CPU_DROPS_NAN else ())
BOTH_REDUCTIONS = frozenset({"reduce", "reduce_window"} if _CPU_DROPS_NAN else ())

PLAIN = Target("plain", Definition, portable=True, drops_nan=_REDUCE)
SLICES = Target("slices", ForTraffic, portable=True, reduce_window=False, drops_nan=_REDUCE)
ACCELERATOR = Target(
    "accelerator",
    ForTraffic,
    variadic_argmax=True,
    divides_roughly=True,
    adds_in_float64=True,
    fences_gathers=True,
)

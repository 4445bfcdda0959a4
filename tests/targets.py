"""The targets that tests run on. Tiny thresholds send small arrays down the paths of large ones."""

from dataclasses import replace

from jaxpool._planning import targets

# On a CPU, every target needs its guard against an XLA that drops NaN.
_GUARD = {"drops_nan": targets.BOTH_REDUCTIONS}
_STRIPS = {"large_bytes": 0, "strip_bytes": 64}
_LOOPS = {"network_cells": 3, "stacked_slices": 2}

TARGETS = {
    "native": None,
    "accelerator": replace(targets.ACCELERATOR, **_GUARD),
    "plain": replace(targets.PLAIN, **_GUARD),
    "slices": replace(targets.SLICES, **_GUARD),
    "cpu-strips": replace(targets.CPU, **_STRIPS),
    "cpu-tiny": replace(targets.CPU, **_STRIPS, **_LOOPS),
    "accelerator-tiny": replace(targets.ACCELERATOR, **_GUARD, **_LOOPS),
}


def on(name):
    """A context in which pools are planned for the named target."""
    return targets.chosen(TARGETS[name])

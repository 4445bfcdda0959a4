"""Refusals of bad arguments, and the one place that adds the function's name to them."""

import functools
import inspect
import reprlib
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# What other libraries call our keywords.
_OUR_KEYWORD = {
    "strides": "stride",
    "dilations": "dilation",
    "window_shape": "window",
    "kernel_size": "window",
    "ksize": "window",
    "output_size": "size",
    "axis": "axes",
    "dim": "axes",
    "mask": "where",
    "min_periods": "min_count",
    "sampling_ratio": "samples",
    "spatial_scale": "scale",
    "segment_ids": "ids",
    "num_segments": "count",
}


class BadValueError(Exception):
    """An argument's value is wrong. `public` turns this into a `ValueError`."""


class BadTypeError(Exception):
    """An argument's type is wrong. `public` turns this into a `TypeError`."""


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Puts the function's name on its refusals."""
    name, parameters = function.__qualname__, inspect.signature(function).parameters

    @functools.wraps(function)
    def named(*args: P.args, **kwargs: P.kwargs) -> R:
        for unknown in kwargs.keys() - parameters.keys():
            fix = f"Its arguments are {', '.join(parameters)}."
            if _OUR_KEYWORD.get(unknown) in parameters:
                fix = (
                    f"Its name here is `{_OUR_KEYWORD[unknown]}`; jaxpool.compat keeps other "
                    "libraries' names and defaults."
                )
            elif unknown in ("segment_ids", "num_segments") and "window" in parameters:
                fix = "Pass jaxpool.Segments(segment_ids, num_segments) as the window."
            given = f"{unknown}={reprlib.repr(kwargs[unknown])}"
            raise TypeError(f"{name}: got {given}, but it has no such argument.\n{fix}")
        try:
            return function(*args, **kwargs)
        except BadValueError as error:
            raise ValueError(f"{name}: {error}") from None
        except BadTypeError as error:
            raise TypeError(f"{name}: {error}") from None

    return named

"""Refusals of bad arguments, and the one place that adds the function's name to them."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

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
}


class BadValueError(Exception):
    """An argument's value is wrong. `public` turns this into a `ValueError`."""


class BadTypeError(Exception):
    """An argument's type is wrong. `public` turns this into a `TypeError`."""


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Puts the function's name on its refusals, and on its operations in profiles."""
    name = function.__name__

    @functools.wraps(function)
    def named(*args: P.args, **kwargs: P.kwargs) -> R:
        for theirs in kwargs.keys() & _OUR_KEYWORD.keys():
            raise TypeError(
                f"{name}: got {theirs}={kwargs[theirs]!r}, which is no argument of jaxpool's.\n"
                f"Its name here is `{_OUR_KEYWORD[theirs]}`; jaxpool.compat keeps other "
                "libraries' names and defaults."
            )
        try:
            with jax.named_scope(name):
                return function(*args, **kwargs)
        except BadValueError as error:
            raise ValueError(f"{name}: {error}") from None
        except BadTypeError as error:
            raise TypeError(f"{name}: {error}") from None

    return named

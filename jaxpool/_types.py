"""The names of types that several layers share."""

from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np
from jax.typing import ArrayLike

T = TypeVar("T")
PyTree: TypeAlias = Any  # of arrays; Python's types can't spell one
Array: TypeAlias = jax.Array | np.ndarray
Number: TypeAlias = jax.Array | int  # an int if it is known before the program runs
Count: TypeAlias = Array | int  # an int if every window has the same
Listed: TypeAlias = ArrayLike | Sequence["Listed"]  # an array, or nested lists of numbers
Pooled: TypeAlias = Any  # the values, or the values and their indices, as a static option decides

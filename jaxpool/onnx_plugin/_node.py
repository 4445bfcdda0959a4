"""Lets a rewrite name an ONNX operator that no lax operation matches."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive

_node_p = Primitive("onnx_node")
_node_p.def_abstract_eval(lambda x, *_, shape, **__: ShapedArray(shape, x.dtype))


def node(operator: str, shape: Sequence[int], *inputs: jax.Array, **attributes: Any) -> jax.Array:
    """The operator's output, which has this shape and the first input's dtype."""
    given = tuple(attributes.items())
    return _node_p.bind(*inputs, operator=operator, shape=tuple(shape), attributes=given)

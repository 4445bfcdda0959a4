"""Registers the pools with jax2onnx.

While jax2onnx traces, each pool becomes one sealed call. jaxpool writes that call's nodes itself,
since jax2onnx's rules for lax operations fail on symbolic shapes and on many dtypes.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from jax2onnx.plugins.plugin_system import PrimitiveLeafPlugin, register_primitive

from jaxpool._api.launch import Converter, chosen
from jaxpool._engine.types import PyTree
from jaxpool._statistics.run import run
from jaxpool.onnx_plugin._graph import Graph, UntranslatableError
from jaxpool.onnx_plugin._pooling import PLANNED, with_pooling_node
from jaxpool.onnx_plugin._sealed import sealed, sealed_p
from jaxpool.onnx_plugin._translate import refuse_dtypes, translate_equation


class _ToOnnx(Converter):
    def convert(
        self, name: str, body: Callable[..., PyTree], options: tuple[Hashable, ...], *arrays: PyTree
    ) -> PyTree:
        if body is run:
            return sealed(name, partial(with_pooling_node, name, *options), *arrays)
        return sealed(name, partial(body, *options, PLANNED), *arrays)


_TO_ONNX = _ToOnnx("onnx")


@register_primitive(jaxpr_primitive=sealed_p.name, context="jaxpool", component="pools")
class _Plugin(PrimitiveLeafPlugin):
    @classmethod
    @contextlib.contextmanager
    def plugin_binding(cls) -> Iterator[None]:
        with chosen(_TO_ONNX):
            yield

    def lower(self, ctx: Any, eqn: Any, *_: Any, **__: Any) -> None:
        values = [ctx.get_value_for_var(var) for var in eqn.invars]
        graph = Graph(ctx, zip(values, (var.aval.shape for var in eqn.invars), strict=True))
        try:
            refuse_dtypes(eqn)
            # jax2onnx may hold a value in a wider dtype than JAX's.
            dtypes = (var.aval.dtype for var in eqn.invars)
            results = translate_equation(graph, eqn, list(map(graph.cast, values, dtypes)))
            results = graph.hand_over(results, [var.aval for var in eqn.outvars])
        except UntranslatableError as error:
            name = eqn.params["program"].name
            raise NotImplementedError(f"{name}: can't be converted to ONNX, as {error}") from None
        for var, result in zip(eqn.outvars, results, strict=True):
            ctx.bind_value_for_var(var, result)

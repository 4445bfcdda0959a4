"""Importing this module teaches jax2onnx to convert every pool. It has no names of its own.

It needs jax2onnx, and changes nothing outside a conversion.
"""

try:
    from jaxpool.onnx_plugin import _plugin  # noqa: F401
except ModuleNotFoundError as _error:
    if str(_error.name).partition(".")[0] not in ("jax2onnx", "onnx_ir"):
        raise
    raise ModuleNotFoundError(
        "jaxpool.onnx_plugin needs jax2onnx, which is not installed.\nRun: pip install jax2onnx",
        name="jax2onnx",
    ) from None

__all__ = []

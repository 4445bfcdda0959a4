"""Importing this module teaches jax2onnx to convert every pool. It has no names of its own.

It needs the extra `onnx`, and changes nothing outside a conversion.
"""

from jaxpool.onnx_plugin import _versions

try:
    _versions.warn_of_untested()  # first, since an untested jax2onnx may fail to import
    from jaxpool.onnx_plugin import _plugin  # noqa: F401
except ModuleNotFoundError as _error:
    if str(_error.name).partition(".")[0] not in ("jax2onnx", "onnx_ir"):
        raise
    raise ModuleNotFoundError(
        "jaxpool.onnx_plugin needs jax2onnx, which is not installed.\n"
        'Run: pip install "jaxpool[onnx]"',
        name="jax2onnx",
    ) from None

__all__ = []

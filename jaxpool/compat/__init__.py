"""Pooling under other libraries' names, defaults and conventions, for code ported from them.

Each module only translates its arguments to jaxpool's, and never imports the library that it
stands in for.
"""

from jaxpool.compat import flax, onnx, tf, torch, torchvision

__all__ = ["flax", "onnx", "tf", "torch", "torchvision"]

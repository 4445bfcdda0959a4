"""Ties our operations into JAX's tracing, transformations and lowering."""

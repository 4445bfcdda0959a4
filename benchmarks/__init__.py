"""Races jaxpool against stock JAX and PyTorch. Run `python -m benchmarks --help`."""

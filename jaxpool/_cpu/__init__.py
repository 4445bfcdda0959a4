"""Tuning for XLA:CPU. Without this folder, every result would be the same, only slower."""

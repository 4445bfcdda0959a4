"""Tuning for XLA:CPU, and guards against its faults."""

"""Segments: each cell names its window."""

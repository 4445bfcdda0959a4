"""Bins: a given number of windows that cover each pooled axis."""

"""Breaks windows into passes for a target, and walks those passes."""

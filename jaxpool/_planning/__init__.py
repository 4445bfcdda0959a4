"""Breaks windows into passes for a target."""

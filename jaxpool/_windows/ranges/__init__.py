"""Ranges: along one axis, each window has its own ends."""

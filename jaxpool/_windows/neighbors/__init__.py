"""Neighbours: along one axis, each window lists its cells."""

"""Picks the passes for a geometry and a target. It never looks into an array."""

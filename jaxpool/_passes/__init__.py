"""Runs the passes of a plan, forward and backward."""

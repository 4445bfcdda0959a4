"""Sliding windows: evenly spaced, and all of one size."""

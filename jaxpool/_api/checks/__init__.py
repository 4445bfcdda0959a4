"""Turns arguments into plain values, or refuses them. It computes nothing."""

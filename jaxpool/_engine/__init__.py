"""Runs a reducer over windows: borders, masks, derivatives and the jit boundary."""

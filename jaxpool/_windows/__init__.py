"""The kinds of window. Each keeps the contract in `base`."""

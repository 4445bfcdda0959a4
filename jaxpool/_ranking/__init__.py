"""Ways to find the value at a given rank in each window."""

"""Ways to visit the cells of each window in one pass, forward and backward."""

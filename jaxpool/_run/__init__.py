"""Runs one statistic over one kind of window, as one compiled program."""

"""The public functions and their docstrings, one family to a file."""

"""The public functions and values, one family to a file, and the way from a call to a program."""

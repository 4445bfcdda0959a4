"""Sums, first maxima, ranks and merges over any kind of window, with their derivatives."""

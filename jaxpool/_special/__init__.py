"""The pools that are not a statistic over a kind of window."""

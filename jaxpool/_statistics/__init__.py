"""One statistic to a file. None knows of passes, borders or the kinds of window."""

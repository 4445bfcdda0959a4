"""One statistic to a file. None knows of passes, masks or borders."""

"""Files to tables: bytes to a grid of text, its columns to numbers, and those to a data set. Free of Django."""

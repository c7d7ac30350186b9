"""The corpus: an endless supply of random equations. Lengths are in cells, and times in frames."""

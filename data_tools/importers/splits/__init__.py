"""Decide which frames of the imported files go into which split, of a new dataset or of one that is added to."""

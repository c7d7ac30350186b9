"""Truncated eigenbases of the Laplacian: the only code that knows geometry."""

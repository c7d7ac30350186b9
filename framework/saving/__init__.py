"""Weights on disk, in a form that does not depend on the placement."""

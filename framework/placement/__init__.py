"""Spread a model over ranks, from outside: data × expert × space."""

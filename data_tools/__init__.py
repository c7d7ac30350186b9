"""Trajectories: make, import, store and sample them."""

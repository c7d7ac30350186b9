"""The two ends of a spectral layer, which touch every point: as a formula, in tiles, and compiled."""

"""The two ends of a spectral layer, which touch every point."""

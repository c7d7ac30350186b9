"""Backbones other than the spectral one, each from its own paper."""

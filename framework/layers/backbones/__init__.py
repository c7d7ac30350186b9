"""Backbones other than the spectral one, from other papers."""

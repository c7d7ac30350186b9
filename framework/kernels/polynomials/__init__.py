"""Weighted sums of pointwise products, from which the shared model makes its terms."""

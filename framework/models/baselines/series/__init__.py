"""Models of time series, which have no space."""
